# SASS instructions for each weight, and LOP3 decoding against bfe and cvt.
.PHONY: sass
sass: $(BUILD)/ptx/tools/sass_study.cubin $(patsubst %,$(BUILD)/ptx/cuda/matmul/%.cubin,u4 s4 u3 u8 fp8 table)
	@python3 tools/count_sass.py $^
