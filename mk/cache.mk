# The registration cache's tests, and the registrations that stand in for a card's.

CACHE_TESTS := $(BUILD)/tests/cache_test $(BUILD)/tests/cache_watch_test

$(CACHE_TESTS): $(BUILD)/obj/tests/cache/pins.o $(BUILD)/obj/tests/cache/ways.o
-include $(wildcard $(BUILD)/obj/tests/cache/*.d)
