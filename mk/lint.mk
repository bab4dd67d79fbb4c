# make lint [LINT_FILES='stream/*.c'] checks the format, then runs clang-tidy; make format mends
# the format.

LINT_FILES ?= $(shell find $(wildcard $(LAYERS) cli tests bench) -name '*.[ch]' | sort)
TIDY_TARGETS := $(addprefix tidy/,$(filter %.c,$(wildcard $(LINT_FILES))))

.PHONY: lint format format-check $(TIDY_TARGETS)
lint:
	@tests/packages/get build test lint
	@$(MAKE) $(PARALLEL) --keep-going --output-sync format-check $(TIDY_TARGETS)

format:
	@clang-format -i $(LINT_FILES)

format-check:
	@clang-format --dry-run --Werror $(LINT_FILES)

# Without carets, clang does not count aloud the warnings that it hides in system headers.
$(TIDY_TARGETS): tidy/%:
	@clang-tidy --quiet $* -- $(ALL_CPPFLAGS) -std=gnu11 $(WARNINGS) -fno-caret-diagnostics
