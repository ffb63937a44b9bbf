# The emulator's benchmark, and the kernels that its suites run.
$(BUILD)/emu_bench: $(BUILD)/obj/tools/emu_bench.o $(BUILD)/libt4twin.a
	$(call say,LINK)
	$(Q)$(CC) $(LDFLAGS) $^ $(PROGRAM_LIBS) -o $@

.PHONY: bench-emu
bench-emu: $(BUILD)/emu_bench $(BUILD)/ptx/tools/emu_bench.ptx
	@$^
