# The simulated card, which LD_LIBRARY_PATH=$(SIMCARD) puts in the place of the RDMA libraries,
# and the programs that test Shunt on it.

SIMCARD := $(BUILD)/tests/simcard
SIMCARD_LIBRARIES := $(SIMCARD)/libibverbs.so.1 $(SIMCARD)/librdmacm.so.1
TEST_PROGRAMS += $(SIMCARD_LIBRARIES) $(SIMCARD)/seeds $(SIMCARD)/rules

$(SIMCARD)/libibverbs.so.1: $(call objects,tests/simcard/card) $(BUILD)/obj/base/endpoint.o $(CLOCK)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) -shared -Wl,-soname,$(@F),-z,now,-z,defs,-Bsymbolic $(LDFLAGS) $^ -o $@

# The card is one library. dlsym() finds librdmacm's names in it, as a dependency of this one.
$(SIMCARD)/librdmacm.so.1: $(SIMCARD)/libibverbs.so.1
	$(CC) -shared -Wl,-soname,$(@F),--no-as-needed $(LDFLAGS) $< -o $@

$(SIMCARD)/rules: $(call objects,tests/simcard) $(CLOCK) $(SIMCARD_LIBRARIES)
$(SIMCARD)/seeds: $(call objects,tests/simcard/driver) $(BUILD)/libcore.a $(SIMCARD_LIBRARIES)
$(SIMCARD)/rules $(SIMCARD)/seeds:
	$(CC) $(ALL_CFLAGS) -Wl,--gc-sections $(LDFLAGS) $(filter-out %/librdmacm.so.1,$^) -o $@

-include $(wildcard $(BUILD)/obj/tests/simcard/*.d $(BUILD)/obj/tests/simcard/*/*.d)

# The same, the fuzz targets and the command under ASan and UBSan, after mk/conformance.mk has built
# the library there.
TEST_PROGRAMS += $(if $(SANITIZE),,sanitized-simcard)

.PHONY: sanitized-simcard
sanitized-simcard: sanitized-asan
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/asan SANITIZE=$(SANITIZE_asan) CFLAGS='-O1 -g' \
		$(BUILD)/asan/tests/simcard/seeds $(BUILD)/asan/shunt \
		$(patsubst %,$(BUILD)/asan/tests/%_seeded,sdp shm_ring shm_handshake)
