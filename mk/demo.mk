# make demo [MODEL=FOLDER LAYER=NAME]. The modules take most of a build, so without a model the
# demo has only those that its own layer needs.
$(BUILD)/demo: $(BUILD)/libt4twin.a
$(BUILD)/demo-u4: $(LIB_OBJECTS) $(BUILD)/ptx/embedded-demo.o
$(BUILD)/demo $(BUILD)/demo-u4: $(BUILD)/obj/examples/demo.o
	$(call say,LINK)
	$(Q)$(CC) $(LDFLAGS) $^ $(PROGRAM_LIBS) -o $@

.PHONY: demo
demo: $(BUILD)/$(if $(MODEL),demo,demo-u4)
	@$< $(if $(MODEL),'$(MODEL)') $(if $(LAYER),'$(LAYER)')
