# The test suites. Every step leaves a log that ends in "N passed, N failed"; tools/tally adds them.
OUTSIDE ?= $(wildcard ../shared/data)
export OUTSIDE
export T4_BUILD := $(BUILD)
# Steps run side by side, so a thread that spins takes another's core.
check check-full check-ptx check-interop: export OMP_WAIT_POLICY ?= passive

SUITE_SOURCES := $(call find_files,tests,test_*.c)
SUITES := $(SUITE_SOURCES:%.c=$(BUILD)/%)
# Any other C file under tests/ is a helper that every suite may call.
TEST_HELPERS := $(filter-out $(SUITE_SOURCES),$(call find_files,tests,*.c))
TEST_LIBS := -l:libcheck_pic.a -l:libsubunit.a -l:libmpfr.a -l:libgmp.a -lrt

# Suites under tests/gpu need a GPU.
GPU_SUITES := $(filter $(BUILD)/tests/gpu/%,$(SUITES))
CPU_SUITES := $(filter-out $(GPU_SUITES),$(SUITES))

$(BUILD)/libtesthelpers.a: $(TEST_HELPERS:%.c=$(BUILD)/obj/%.o)
	$(call say,AR)
	$(Q)rm -f $@ && $(AR) qcs $@ $^

# Copying the embedded files into a suite is most of its link, so the suites share them. Those for a
# GPU keep their own, and can be copied to its machine.
SHARED_FILES := $(BUILD)/tests/libembedded.so
$(SHARED_FILES): $(BUILD)/ptx/embedded.o
	$(call say,LINK)
	$(Q)tools/embed $(BUILD)/ptx/ $(EMBEDDED_FILES) | sed '/^\.hidden/d' | $(CC) -shared -x assembler - -o $@
$(CPU_SUITES): | $(SHARED_FILES)
$(CPU_SUITES): private LINK_FIRST := -Wl,--no-as-needed $(abspath $(SHARED_FILES))

$(SUITES): $(BUILD)/%: $(BUILD)/obj/%.o $(BUILD)/libtesthelpers.a $(BUILD)/libt4twin.a
	$(call say,LINK)
	$(Q)$(CC) $(LDFLAGS) $(LINK_FIRST) $^ $(TEST_LIBS) $(PROGRAM_LIBS) -o $@

# `make build/tests/AREA/test_NAME.log` runs one suite. What a suite reads at run time is a
# further prerequisite of its log.
$(SUITES:=.log): %.log: % $(BUILD)/t4 FORCE
	@tools/tally step $@ $<

# Other files in mk/ add their steps' logs as prerequisites of these.
.PHONY: check check-full check-gpu check-ptx FORCE
check check-full: $(CPU_SUITES:=.log)
check-gpu: $(GPU_SUITES:=.log)
# The part of `check` that a second PTX compiler needs again.
PTX_AREAS := attention dense device emu experts head layers matmul ops sass train
check-ptx: $(filter $(foreach area,$(PTX_AREAS),$(BUILD)/tests/$(area)/%) %/test_example.log,$(CPU_SUITES:=.log))
check-full: export T4_FULL := 1
check check-full check-gpu check-ptx:
	@tools/tally sum $(filter %.log,$^)
