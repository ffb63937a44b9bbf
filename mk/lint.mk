# `make lint` checks the files that changed since it last passed; `make format` rewrites the layout.
# Version 14 is preferred because other versions lay code out differently.
prefer_14 = $(if $(shell command -v $(1)-14),$(1)-14,$(1))
CLANG_FORMAT ?= $(call prefer_14,clang-format)
CLANG_TIDY ?= $(call prefer_14,clang-tidy)
WITH_LINT_TOOLS = PATH="$$PATH:$(BUILD)/lint-tools/bin"

SOURCE_FOLDERS := $(filter-out build build-% $(BUILD),$(patsubst %/,%,$(wildcard */)))
LINT_C := $(call find_files,$(SOURCE_FOLDERS),*.c)
LINT_LAYOUT := $(LINT_C) $(foreach kind,h cu cuh,$(call find_files,$(SOURCE_FOLDERS),*.$(kind)))
LINT_PYTHON := $(call find_files,$(SOURCE_FOLDERS),*.py)
LINT_TYPED := $(filter-out tests/% python/tests/%,$(LINT_PYTHON))

# The analyser is a tenth quicker on huge pages.
$(BUILD)/lint/%.tidy: export GLIBC_TUNABLES := glibc.malloc.hugetlb=1
$(BUILD)/lint/%.tidy: %.c .clang-tidy | $(BUILD)/has/lint
	$(call say,TIDY)
	$(Q)$(CLANG) $(C_DIALECT) -fopenmp -MM -MP -MT $@ -MF $@.d $<
	$(Q)$(CLANG_TIDY) --quiet $< -- $(C_DIALECT) -Werror -fopenmp -fno-caret-diagnostics
	@touch $@

$(BUILD)/lint/layout: $(LINT_LAYOUT) .clang-format | $(BUILD)/has/lint
	$(call say,FORMAT)
	$(Q)$(CLANG_FORMAT) --dry-run -Werror $(if $(filter .clang-format,$?),$(LINT_LAYOUT),$?)
	@touch $@

$(BUILD)/lint/python: $(LINT_PYTHON) | $(BUILD)/has/lint
	$(call say,PYTHON)
	$(Q)$(if $^,$(WITH_LINT_TOOLS) ruff check --quiet --no-cache $^)
	$(Q)$(if $(LINT_TYPED),$(WITH_LINT_TOOLS) mypy --cache-dir $@-cache --no-error-summary \
		--disallow-untyped-defs --ignore-missing-imports --no-site-packages $(LINT_TYPED))
	@touch $@

# Who may include whom, and no circle of calls.
$(BUILD)/lint/tree: tools/check_tree.py $(LINT_LAYOUT) $(LIB_OBJECTS) $(CUDART_OBJECTS) | $(BUILD)/has/lint
	$(call say,TREE)
	$(Q)python3 $< $(BUILD)/obj $(filter %.o,$^)
	@touch $@

.PHONY: lint format
lint: $(BUILD)/lint/tree $(BUILD)/lint/layout $(BUILD)/lint/python $(LINT_C:%.c=$(BUILD)/lint/%.tidy)
format: | $(BUILD)/has/lint
	$(Q)$(CLANG_FORMAT) -i $(LINT_LAYOUT)
