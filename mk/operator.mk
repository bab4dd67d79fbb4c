# What the tests of the command and of the configuration need besides the usual.

$(BUILD)/tests/dead_rules_test: $(BUILD)/obj/cli/dead_rules.o

# It exports functions under libconfig's names, as some real programs do.
$(BUILD)/tests/self_talk: private LDLIBS += -rdynamic
