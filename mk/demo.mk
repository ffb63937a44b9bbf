# make demo [MODEL=FOLDER LAYER=NAME]
$(BUILD)/demo: $(BUILD)/obj/examples/demo.o $(BUILD)/libt4twin.a
	$(call say,LINK)
	$(Q)$(CC) $(LDFLAGS) $^ $(PROGRAM_LIBS) -o $@

.PHONY: demo
demo: all $(BUILD)/demo
	@$(BUILD)/demo $(if $(MODEL),'$(MODEL)') $(if $(LAYER),'$(LAYER)')
