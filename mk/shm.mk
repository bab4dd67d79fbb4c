# The shared-memory carrier's tests. make fuzz-shm [FUZZ_SECONDS=60] runs its targets under libFuzzer,
# which needs clang and its runtime.

SHM_TEST_SUPPORT := $(BUILD)/obj/tests/shm/pair.o $(BUILD)/obj/tests/shm/party.o
SHM_FUZZ_TARGETS := shm_ring shm_handshake
SHM_SEEDED := $(SHM_FUZZ_TARGETS:%=$(BUILD)/tests/%_seeded)
SHM_FUZZERS := $(SHM_FUZZ_TARGETS:%=$(BUILD)/tests/%_fuzzer)
SHM_LINK = mkdir -p $(@D) && $(CC) $(ALL_CFLAGS) -Wl,--gc-sections $(LDFLAGS) $^ -o $@
TEST_PROGRAMS += $(BUILD)/tests/shm_users $(SHM_SEEDED)
FUZZ_SECONDS ?= 60

$(patsubst %,$(BUILD)/tests/shm_%_test,channel handshake lanes room): $(SHM_TEST_SUPPORT)

$(BUILD)/tests/shm_users: $(BUILD)/obj/tests/shm/users.o $(SHM_TEST_SUPPORT) $(BUILD)/libcore.a
	$(SHM_LINK) -lcunit

$(SHM_SEEDED): $(BUILD)/tests/%_seeded: $(BUILD)/obj/tests/fuzz/%.o \
		$(BUILD)/obj/tests/fuzz/shm_seeded.o $(SHM_TEST_SUPPORT) $(BUILD)/libcore.a
	$(SHM_LINK)

$(SHM_FUZZERS): $(BUILD)/tests/%_fuzzer: $(BUILD)/obj/tests/fuzz/%.o $(SHM_TEST_SUPPORT) \
		$(BUILD)/libcore.a
	$(SHM_LINK) -fsanitize=fuzzer

.PHONY: fuzz-shm
fuzz-shm:
	@$(MAKE) $(PARALLEL) CC=clang BUILD=$(BUILD)/fuzz-shm SANITIZE=address,undefined,fuzzer-no-link \
		$(SHM_FUZZ_TARGETS:%=$(BUILD)/fuzz-shm/tests/%_fuzzer)
	@for target in $(SHM_FUZZ_TARGETS); do \
		$(BUILD)/fuzz-shm/tests/$${target}_fuzzer -max_total_time=$(FUZZ_SECONDS) \
			-artifact_prefix=$(BUILD)/fuzz-shm/ || exit; \
	done

-include $(wildcard $(BUILD)/obj/tests/shm/*.d $(BUILD)/obj/tests/fuzz/shm_*.d)
