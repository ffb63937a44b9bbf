# Each fuzz/NAME.c is a libFuzzer target, with optional fuzz/seeds/NAME/ and fuzz/NAME.dict.
# fuzz/differential.c is one for each operation of lib/ops.def.
#   make fuzz [FUZZ='NAME ...'] [FUZZ_SECONDS=60]     seconds for each target
FUZZ_PROGRAMS := $(patsubst fuzz/%.c,%,$(wildcard fuzz/*.c))
FUZZ_OPS := $(shell sed -n 's/^T4_OP.\([a-z0-9_]*\),.*/\1/p' lib/ops.def)
FUZZ_NAMES := $(sort $(filter-out differential,$(FUZZ_PROGRAMS)) $(FUZZ_OPS))
FUZZ ?= $(FUZZ_NAMES)
FUZZ_SECONDS ?= 60
FUZZ_CHECK_SECONDS ?= 2
ifneq ($(filter-out $(FUZZ_NAMES),$(FUZZ)),)
$(error no fuzz target '$(filter-out $(FUZZ_NAMES),$(FUZZ))'; there are: $(FUZZ_NAMES))
endif

FUZZERS := $(FUZZ_NAMES:%=$(BUILD)/fuzz/%)
FUZZ_OBJECTS := $(patsubst %.c,$(BUILD)/fuzz-obj/%.o,$(LIB_SOURCES) $(call find_files,fuzz/support,*.c))
SANITIZERS := -fsanitize=address,undefined -fno-sanitize-recover=all

# Tracing comparisons costs several times the work itself in arithmetic loops, and guides nothing.
FUZZ_COVERAGE = -fsanitize=fuzzer-no-link
$(BUILD)/fuzz-obj/emu/%.o $(BUILD)/fuzz-obj/ref/%.o: FUZZ_COVERAGE += -fno-sanitize-coverage=trace-cmp
$(BUILD)/fuzz-obj/ref/isa/%.o $(BUILD)/fuzz-obj/ref/fast/%.o: FUZZ_COVERAGE =
$(BUILD)/fuzz-obj/ref/fast/%.o: C_DIALECT += -DT4_SANITISED

# Without OpenMP, what only its pragmas use looks unused.
$(BUILD)/fuzz-obj/%.o: %.c | $(BUILD)/has/build $(BUILD)/has/fuzz
	$(call say,ASAN)
	$(Q)$(CLANG) $(C_DIALECT) $(filter -Werror,$(CFLAGS)) -Wno-pass-failed -Wno-unused -O1 \
		-gline-tables-only -MMD -MP $(SANITIZERS) $(FUZZ_COVERAGE) -c $< -o $@

$(BUILD)/libfuzzed.a: $(FUZZ_OBJECTS) $(EMBEDDED_OBJECTS)
	$(call say,AR)
	$(Q)rm -f $@ && $(AR) qcs $@ $^

# Not position-independent: before clang 18, ASan can collide with such a program's random address.
$(FUZZ_PROGRAMS:%=$(BUILD)/fuzz/%): $(BUILD)/fuzz/%: $(BUILD)/fuzz-obj/fuzz/%.o $(BUILD)/libfuzzed.a
	$(call say,LINK)
	$(Q)$(CLANG) -no-pie -fsanitize=fuzzer $(SANITIZERS) $(LDFLAGS) $^ \
		$(filter-out -fopenmp,$(PROGRAM_LIBS)) $(FUZZ_LIBS) -o $@

$(FUZZ_OPS:%=$(BUILD)/fuzz/%): $(BUILD)/fuzz/differential
	$(Q)ln -f $< $@

# `make fuzz` keeps its corpus from run to run; `make check` starts from the seeds, with seed 1.
$(FUZZERS:=.run.log): %.run.log: % FORCE
	@tools/tally step $@ tools/fuzz $< $<.corpus -max_total_time=$(FUZZ_SECONDS)
$(FUZZERS:=.log): %.log: % FORCE
	@rm -rf $<.fresh
	@tools/tally step $@ tools/fuzz $< $<.fresh -seed=1 -runs=100000 \
		-max_total_time=$(FUZZ_CHECK_SECONDS)

check check-full: $(FUZZERS:=.log)
check-full: FUZZ_CHECK_SECONDS = 30

.PHONY: fuzz
fuzz: $(FUZZ:%=$(BUILD)/fuzz/%.run.log)
	@tools/tally sum $^
