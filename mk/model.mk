# Two streams against each other, through every order of their events: see tests/model/main.c.
# The archive lets the suite link the model with a damaged copy of a file of stream/.

MODEL_OBJECTS := $(call objects,tests/model stream) $(CLOCK) $(BUILD)/obj/stats/detail.o \
	$(patsubst %,$(BUILD)/obj/base/%.o,random cursor copy reason)
TEST_PROGRAMS += $(BUILD)/tests/model

$(BUILD)/tests/model.a: $(MODEL_OBJECTS)
	@mkdir -p $(@D)
	rm -f $@ && $(AR) rcs $@ $^

$(BUILD)/tests/model: $(BUILD)/tests/model.a
	$(CC) $(ALL_CFLAGS) -Wl,--gc-sections $(LDFLAGS) $^ -o $@

-include $(wildcard $(BUILD)/obj/tests/model/*.d)
