# make lint [LINT_FILES='stream/*.c'] checks the format of C and runs clang-tidy on it, and runs
# flake8 on Python, and mypy on that outside tests/. make format mends the format of C.

LINT_FOLDERS := $(wildcard $(LAYERS) cli tests bench examples packaging)
LINT_FILES ?= $(sort $(shell find $(LINT_FOLDERS) -name '*.[ch]' -o -name '*.py')) $(PYTHON_SCRIPTS)
PYTHON_SCRIPTS = $(shell grep -rIl '^.!/.*python' $(LINT_FOLDERS))

# Exemptions are named one by one, so that a new file is checked without being listed.
PYTHON_EXEMPT := \
	$(patsubst %,bench/%.py,carrier counts hosts local main model plots rdma servers sockets tables) \
	$(patsubst %,tests/operator/%.py,metrics records) \
	$(patsubst %,tests/programs/cases/%.py,__init__ meters postgresql redis runtimes transfers web) \
	$(patsubst %,tests/programs/peers/%.py,asyncio_echo memcached_client) \
	$(addprefix tests/programs/,check-table cpython harness.py loads.py run)

C_FILES = $(filter %.c %.h,$(wildcard $(LINT_FILES)))
PYTHON_FILES = $(filter-out $(PYTHON_EXEMPT),$(filter %.py $(PYTHON_SCRIPTS),$(wildcard $(LINT_FILES))))
TYPED_FILES = $(filter-out tests/%,$(PYTHON_FILES))
TIDY_TARGETS := $(addprefix tidy/,$(filter %.c,$(C_FILES)))

.PHONY: lint format format-check flake8 mypy $(TIDY_TARGETS)
lint:
	@tests/packages/get build test lint
	@$(MAKE) $(PARALLEL) --keep-going --output-sync format-check flake8 mypy $(TIDY_TARGETS)

format:
	@$(if $(C_FILES),clang-format -i $(C_FILES))

format-check:
	@$(if $(C_FILES),clang-format --dry-run --Werror $(C_FILES))

flake8:
	@$(if $(PYTHON_FILES),flake8 --max-line-length 100 $(sort $(PYTHON_FILES)))

# The exempt files have no annotations, so calls into them pass, and so do their own faults.
mypy:
	@$(if $(TYPED_FILES),mypy --strict --allow-untyped-calls --no-warn-return-any --follow-imports=silent \
		--scripts-are-modules --no-error-summary --cache-dir=$(BUILD)/mypy $(sort $(TYPED_FILES)))

# Without carets, clang does not count aloud the warnings that it hides in system headers.
$(TIDY_TARGETS): tidy/%:
	@clang-tidy --quiet $* -- $(ALL_CPPFLAGS) -std=gnu11 $(WARNINGS) -fno-caret-diagnostics
