# The conformance suite. It links libc alone, and meets Shunt only through LD_PRELOAD.

conformance_objects = $(patsubst %.c,$(BUILD)/conformance/%.o,$(wildcard $(1)))
CONFORMANCE_HARNESS := $(call conformance_objects,tests/conformance/harness/*.c base/reason.c)

# Cases name the fortified calls themselves, and pass arguments that are wrong on purpose.
$(BUILD)/conformance/%.o: %.c Makefile
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -U_FORTIFY_SOURCE -MMD -MP -c $< -o $@

$(BUILD)/tests/conformance: $(call conformance_objects,tests/conformance/*.c \
		tests/conformance/arguments/*.c) $(CONFORMANCE_HARNESS)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ -o $@

$(BUILD)/tests/old_systems: $(call conformance_objects,tests/conformance/old/*.c) $(CONFORMANCE_HARNESS)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ -o $@

$(BUILD)/tests/moments: $(call conformance_objects,tests/conformance/neighbour/moments.c) \
		$(CONFORMANCE_HARNESS)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ -o $@

$(BUILD)/tests/watch_cases: $(call conformance_objects,tests/conformance/watch/*.c) $(CONFORMANCE_HARNESS)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ -o $@

$(BUILD)/tests/neighbour.so: tests/conformance/neighbour/neighbour.c
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -fPIC -shared $(LDFLAGS) $< -o $@

TEST_PROGRAMS += $(addprefix $(BUILD)/tests/,conformance old_systems moments watch_cases neighbour.so)

-include $(wildcard $(BUILD)/conformance/tests/*/*.d $(BUILD)/conformance/tests/*/*/*.d)

# Copies of the library and the suite, each in a build folder of its own.
SANITIZE_asan := address,undefined
SANITIZE_tsan := thread
SANITIZED := sanitized-asan sanitized-tsan
TEST_PROGRAMS += $(if $(SANITIZE),,$(SANITIZED))

.PHONY: $(SANITIZED)
$(SANITIZED): sanitized-%:
	@$(MAKE) --no-print-directory BUILD=$(BUILD)/$* SANITIZE=$(SANITIZE_$*) CFLAGS='-O1 -g' \
		$(BUILD)/$*/libshunt.so $(BUILD)/$*/tests/conformance \
		$(BUILD)/$*/tests/simcard/librdmacm.so.1
