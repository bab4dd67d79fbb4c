# make test [SUITES='unit netperf'] [JOBS=2]; make test-full runs the long forms too.

UNIT_TESTS := $(patsubst tests/unit/%.c,$(BUILD)/tests/%,$(wildcard tests/unit/*_test.c))
TEST_TOOLS := $(patsubst tests/tools/%.c,$(BUILD)/tests/%,$(wildcard tests/tools/*.c))
TEST_PROGRAMS += $(UNIT_TESTS) $(TEST_TOOLS)

# Builds in parallel, unless the caller has said how.
PARALLEL = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

$(UNIT_TESTS): $(BUILD)/tests/%: tests/unit/%.c $(BUILD)/libcore.a
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP -Wl,--gc-sections $(LDFLAGS) \
		$< $(filter %.o,$^) $(BUILD)/libcore.a -lcunit $(LDLIBS) -o $@

$(TEST_TOOLS): $(BUILD)/tests/%: tests/tools/%.c $(CLOCK)
	@mkdir -p $(@D)
	$(CC) $(ALL_CPPFLAGS) $(ALL_CFLAGS) -MMD -MP $(LDFLAGS) $< $(CLOCK) $(LDLIBS) -o $@

-include $(wildcard $(addsuffix .d,$(UNIT_TESTS) $(TEST_TOOLS)))

.PHONY: packages test-programs test test-full
packages:
	@tests/packages/get
	@$(if $(SUITES),,tests/lab/prepare >/dev/null)

# A make of its own: the headers must be installed first, and later files add to the list.
test-programs: packages
	@$(MAKE) $(PARALLEL) all $(TEST_PROGRAMS)

test test-full: test-programs
	@BUILD=$(abspath $(BUILD)) $(if $(filter test-full,$@),FULL=1) tests/run $(SUITES)
