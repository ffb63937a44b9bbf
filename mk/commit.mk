# Benchmarks record the commit. The stamp changes only when the commit does.
COMMIT := $(or $(shell git describe --always --dirty --abbrev=12 --exclude='*' 2>/dev/null),unknown)

$(BUILD)/commit: FORCE
	@mkdir -p $(@D); echo $(COMMIT) | cmp -s - $@ || echo $(COMMIT) >$@

$(BUILD)/obj/lib/version.o: $(BUILD)/commit
$(BUILD)/obj/lib/version.o: HOST_FLAGS += -DT4_COMMIT='"$(COMMIT)"'
