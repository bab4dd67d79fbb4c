# make soak [SEED=N] runs the long forms of the soak suites, by default with a new seed each time.

$(BUILD)/tests/soak: $(call conformance_objects,tests/soak/*.c) $(CONFORMANCE_HARNESS)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ -o $@

TEST_PROGRAMS += $(BUILD)/tests/soak

.PHONY: soak
soak:
	@SOAK_SEED=$(or $(SEED),$(shell date +%s)) $(MAKE) --no-print-directory test-full SUITES=soak
