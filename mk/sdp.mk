# The tests that drive the RDMA link directly, with no stream above it.
# make fuzz-sdp [FUZZ_SECONDS=60] runs its fuzz target under libFuzzer, which needs clang.

# Pairing neighbouring counters in vector registers costs more instructions than it saves.
$(call objects,sdp bcopy rdma preload): LAYER_CFLAGS += -fno-tree-slp-vectorize

LINK_TESTS := $(patsubst tests/link/%.c,$(BUILD)/tests/link/%,$(wildcard tests/link/*_test.c))
LINK_HARNESS := $(BUILD)/obj/tests/link/end.o $(BUILD)/obj/tests/link/flow.o
SDP_PUPPET := $(BUILD)/obj/tests/link/puppet.o
SDP_UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/sdp_*test.c))
SDP_PUPPET_USERS := $(SDP_UNIT_TESTS) $(addprefix $(BUILD)/tests/,sdp_seeded sdp_fuzzer)
SDP_CARD := $(addprefix $(BUILD)/tests/simcard/,libibverbs.so.1 librdmacm.so.1)
SDP_FUZZ_TARGET := $(patsubst %.c,$(BUILD)/obj/%.o,$(wildcard tests/fuzz/sdp*.c)) $(SDP_PUPPET) $(BUILD)/libcore.a
SDP_LINK = mkdir -p $(@D) && $(CC) $(ALL_CFLAGS) -Wl,--gc-sections $(LDFLAGS) $^ $(LDLIBS) -o $@
TEST_PROGRAMS += $(LINK_TESTS) $(BUILD)/tests/sdp_seeded
FUZZ_SECONDS ?= 60

$(LINK_TESTS): $(BUILD)/tests/link/%: $(BUILD)/obj/tests/link/%.o $(LINK_HARNESS) $(BUILD)/libcore.a
	$(SDP_LINK) -lcunit

$(SDP_UNIT_TESTS): $(SDP_PUPPET)
$(SDP_PUPPET_USERS): private LDLIBS += -Wl,--no-as-needed,-rpath,'$$ORIGIN/simcard' $(SDP_CARD)
$(SDP_PUPPET_USERS): | $(SDP_CARD)

$(BUILD)/tests/sdp_seeded: $(BUILD)/obj/tests/fuzz/shm_seeded.o $(SDP_FUZZ_TARGET)
	$(SDP_LINK)

$(BUILD)/tests/sdp_fuzzer: $(SDP_FUZZ_TARGET)
	$(SDP_LINK) -fsanitize=fuzzer

.PHONY: fuzz-sdp
fuzz-sdp:
	@$(MAKE) $(PARALLEL) CC=clang BUILD=$(BUILD)/fuzz-sdp SANITIZE=address,undefined,fuzzer-no-link \
		LDFLAGS=-Wl,-z,undefs $(BUILD)/fuzz-sdp/tests/sdp_fuzzer
	@$(BUILD)/fuzz-sdp/tests/sdp_fuzzer -max_total_time=$(FUZZ_SECONDS) -len_control=0 \
		-artifact_prefix=$(BUILD)/fuzz-sdp/

-include $(wildcard $(BUILD)/obj/tests/link/*.d $(BUILD)/obj/tests/fuzz/sdp*.d)
