# `t4 verify` as steps of the checks: known answers, and generated cases against the twins.
VERIFY := $(BUILD)/verify

$(VERIFY)/ref_turing.log: ARGS = --on ref
$(VERIFY)/ref_hopper.log: ARGS = --on ref --arch hopper
$(VERIFY)/emu.log: ARGS = --on emu
$(VERIFY)/emu_shuffled.log: ARGS = --on emu --arch hopper --schedule 7 --seed 2
$(VERIFY)/emu_full.log: ARGS = --on emu --size full
$(VERIFY)/sass.log: ARGS = --on sass
$(VERIFY)/sass_shuffled.log: ARGS = --on sass --arch hopper --schedule 7 --seed 2
$(VERIFY)/sass_full.log: ARGS = --on sass --size full
$(VERIFY)/gpu.log: ARGS = --on cuda
$(VERIFY)/gpu_full.log: ARGS = --on cuda --size full
$(VERIFY)/gpu_model.log: ARGS = --on cuda --size model

$(VERIFY)/%.log: $(BUILD)/t4 FORCE
	@tools/tally step $@ $< verify $(ARGS)

check check-full: $(patsubst %,$(VERIFY)/%.log,ref_turing ref_hopper emu emu_shuffled)
check-ptx: $(VERIFY)/emu.log
check-full: $(VERIFY)/emu_full.log
ifneq ($(PTXAS),)
check check-full check-ptx: $(VERIFY)/sass.log
check: $(if $(filter nvcc,$(PTX_COMPILER)),$(VERIFY)/sass_shuffled.log)
check-full: $(VERIFY)/sass_shuffled.log $(VERIFY)/sass_full.log
endif
check-gpu: $(patsubst %,$(VERIFY)/%.log,gpu gpu_full gpu_model)

# All that a T4's owner can tell us, in one report.
.PHONY: verify-t4
verify-t4: $(BUILD)/t4
	@python3 tools/verify_t4.py --t4 $< --output $(BUILD)/verify-t4
