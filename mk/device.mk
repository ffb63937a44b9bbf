# Device code: any FILE.cu becomes $(BUILD)/ptx/FILE.ptx, and those under cuda/ are embedded.
NVCC ?= $(firstword $(shell command -v nvcc) $(wildcard /usr/local/cuda/bin/nvcc))
PTXAS ?= $(if $(NVCC),$(wildcard $(dir $(NVCC))ptxas))
CLANG ?= clang
PTX_COMPILER ?= $(if $(NVCC),nvcc,clang)

DEVICE_FLAGS = -std=c++17 -I. -MMD -MP -MT $@ -MF $@.d
PTX_COMMAND_nvcc = $(NVCC) -ptx -arch=compute_75 -fmad=false
PTX_COMMAND_clang = $(CLANG) -x cuda --cuda-device-only -nocudainc -nocudalib \
	--cuda-gpu-arch=sm_75 -Xclang -target-feature -Xclang +ptx65 -ffp-contract=off -O3 -S \
	-Wall -Wextra -Wno-unknown-cuda-version
ifndef PTX_COMMAND_$(PTX_COMPILER)
$(error PTX_COMPILER must be nvcc or clang, not '$(PTX_COMPILER)')
endif

# Changing the compiler rebuilds the PTX.
COMPILER_STAMP := $(BUILD)/ptx/compiled-by-$(PTX_COMPILER)
$(shell test -e $(COMPILER_STAMP) || \
	{ rm -rf $(BUILD)/ptx && mkdir -p $(BUILD)/ptx && touch $(COMPILER_STAMP); })

# Stamped 7.8: nvcc 13's own 9.0 would need driver 580, and movmatrix needs 7.8.
# The pragma that goes is only a hint, and needs 8.3.
define COMPILE_PTX
$(call say,PTX)
$(Q)$(PTX_COMMAND_$(PTX_COMPILER)) $(DEVICE_FLAGS) $(1) $< -o $@
$(Q)sed -i -e 's/^\.version .*/.version 7.8/' -e '/\.pragma "used_bytes_mask/d' $@
endef
$(BUILD)/ptx/%.ptx: %.cu $(COMPILER_STAMP) | $(BUILD)/has/$(PTX_COMPILER)
	$(call COMPILE_PTX)

# One source makes a module for each decoder.
DECODER_SOURCE := cuda/matmul/module.cu
DECODERS := $(shell sed -n 's/^DECODER.\([a-z0-9_]*\),.*/\1/p' cuda/matmul/decoders.def)
DECODER_PTX := $(DECODERS:%=$(BUILD)/ptx/cuda/matmul/%.ptx)
$(DECODER_PTX): $(BUILD)/ptx/cuda/matmul/%.ptx: $(DECODER_SOURCE) $(COMPILER_STAMP) \
		| $(BUILD)/has/$(PTX_COMPILER)
	$(call COMPILE_PTX,-DT4_DECODER=decoder_$*)

# The .usage file holds ptxas's report of registers and spills, which the tests read. Its scheduler
# can overshoot the register file by a few words, and then gets a second, more modest try.
ASSEMBLE = $(PTXAS) -arch=sm_75 -v $(1) $< -o $@ 2>$(@:.cubin=.usage)
$(BUILD)/ptx/%.cubin: $(BUILD)/ptx/%.ptx
	$(call say,PTXAS)
	$(Q)$(call ASSEMBLE) && { ! grep -q '[1-9][0-9]* bytes spill stores' $(@:.cubin=.usage) || \
		$(call ASSEMBLE,--register-usage-level 3); } || { cat $(@:.cubin=.usage); false; }

MODULE_PTX := $(sort $(DECODER_PTX) $(patsubst %.cu,$(BUILD)/ptx/%.ptx,\
	$(filter-out $(DECODER_SOURCE),$(call find_files,cuda,*.cu))))
MODULE_CUBINS := $(if $(PTXAS),$(MODULE_PTX:.ptx=.cubin))

EMBEDDED_FILES := $(MODULE_PTX) $(MODULE_CUBINS) $(call find_files,kat/ops,*.kat) \
	kat/model/t4_measured.csv
EMBEDDED_OBJECTS := $(BUILD)/ptx/embedded.o

define EMBED
$(call say,EMBED)
$(Q)tools/embed $(BUILD)/ptx/ $(1) | $(CC) -c -x assembler - -o $@
endef
$(EMBEDDED_OBJECTS): $(EMBEDDED_FILES) tools/embed | $(COMPILER_STAMP)
	$(call EMBED,$(EMBEDDED_FILES))

DEMO_MODULES := $(filter $(foreach name,stage int8 u4,$(BUILD)/ptx/cuda/matmul/$(name).%),\
	$(EMBEDDED_FILES))
$(BUILD)/ptx/embedded-demo.o: $(DEMO_MODULES) tools/embed | $(COMPILER_STAMP)
	$(call EMBED,$(DEMO_MODULES))

# This suite brings a driver of its own.
$(BUILD)/tests/device/test_cuda: TEST_LIBS += -Wl,--wrap=dlopen,--wrap=dlsym

# These read the toolkit's headers, if there are any.
$(BUILD)/obj/tests/device/test_cuda.o $(BUILD)/obj/tests/model/test_formulas.o: HOST_FLAGS += \
	$(if $(NVCC),-idirafter $(dir $(realpath $(shell command -v $(NVCC))))../include)
