# The example of fuzzing a kernel. Its own C is not instrumented, so only the kernel guides it.
FUZZ_EXAMPLE := $(BUILD)/examples/fuzz_kernel

$(FUZZ_EXAMPLE)/fuzz: $(BUILD)/obj/examples/fuzz_kernel/fuzz.o $(BUILD)/libt4twin.so | $(BUILD)/has/fuzz
	$(call say,LINK)
	$(Q)$(CLANG) -fsanitize=fuzzer $(LDFLAGS) $< -L$(BUILD) -lt4twin -Wl,-rpath,'$$ORIGIN/../..' -o $@

# The same kernel with a fault that only the whole word shows.
$(FUZZ_EXAMPLE)/planted.cu: examples/fuzz_kernel/kernel.cu
	$(call say,SED)
	$(Q)sed 's/i < 6/i < 5/' $< >$@

$(BUILD)/tests/exec/test_example.log: $(FUZZ_EXAMPLE)/fuzz \
	$(BUILD)/ptx/examples/fuzz_kernel/kernel.ptx $(BUILD)/ptx/$(FUZZ_EXAMPLE)/planted.ptx
