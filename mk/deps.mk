# `make deps` installs what tools/packages.txt lists and this machine lacks. Nothing else installs.
DEPS_TOOL = CC='$(CC)' CLANG='$(CLANG)' tools/deps
DEPS_GROUPS = build clang test fuzz $(if $(NVCC),nvcc) $(if $(filter lint format,$(LATER_GOALS)),lint)

.PHONY: deps deps-lint
deps:
	@$(DEPS_TOOL) install $(DEPS_GROUPS)
deps-lint:
	@$(DEPS_TOOL) install build clang test lint

# A rule that needs a group of packages has $(BUILD)/has/GROUP as an order-only prerequisite.
$(BUILD)/has/%:
	@$(DEPS_TOOL) need '$(if $(filter lint,$*),deps lint,deps)' $*
	@mkdir -p $(@D) && touch $@

$(LIB_OBJECTS) $(CLI_OBJECTS): | $(BUILD)/has/build
$(patsubst %.c,$(BUILD)/obj/%.o,$(SUITE_SOURCES) $(TEST_HELPERS)): | $(BUILD)/has/test
