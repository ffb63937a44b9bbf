# The Python package, and our readers and writers against the packages that define the formats.
#   make deps-interop check-interop
# Those need PyTorch, some 6 GB from PyPI, so they get an environment and a target of their own.
INTEROP_VENV ?= $(BUILD)/interop-venv
INTEROP_PYTHON = $(INTEROP_VENV)/bin/python
INTEROP_PINS := tests/interop/requirements.txt

.PHONY: deps-interop check-interop
deps-interop:
	@$(DEPS_TOOL) install $(DEPS_GROUPS) venv
	@cmp -s $(INTEROP_PINS) $(INTEROP_VENV)/installed.txt || { \
		echo 'installing $(INTEROP_PINS) into $(INTEROP_VENV)' && \
		python3 -m venv $(INTEROP_VENV) && \
		$(INTEROP_PYTHON) -m pip install -q --no-compile --no-cache-dir -r $(INTEROP_PINS) && \
		cp $(INTEROP_PINS) $(INTEROP_VENV)/installed.txt; }

# Without a bytecode cache, every process that a test starts compiles PyTorch's Python again.
WITH_BYTECODE = PYTHONDONTWRITEBYTECODE= PYTHONPYCACHEPREFIX=$(abspath $(BUILD))/pycache

$(BUILD)/interop.log $(BUILD)/python.log: $(BUILD)/%.log: all FORCE
	@cmp -s $(INTEROP_PINS) $(INTEROP_VENV)/installed.txt || { \
		echo 'error: $(INTEROP_VENV) lacks the pinned packages - run `make deps-interop`' >&2; exit 2; }
	@$(WITH_BYTECODE) PYTHONPATH=$(CURDIR)/python tools/tally step $@ \
		$(INTEROP_PYTHON) -m pytest -q --tb=short -p no:cacheprovider tests/$*

check-interop: $(BUILD)/interop.log $(BUILD)/python.log
	@tools/tally sum $^
