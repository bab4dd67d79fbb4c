# make bench [SECTIONS='netperf redis'] [ROUNDS=5] [SECONDS=1] [PEER=host] writes $(BUILD)/bench/;
# make bench-docs then copies its tables and plots into docs/. `bench/run --help` says more.

BENCH_TOOLS := $(addprefix $(BUILD)/bench/tools/,bulk counted crowd exchange load overhead turns)
BENCH_PRELOAD := $(BUILD)/bench/tools/as_smc.so
TEST_PROGRAMS += $(BENCH_TOOLS) $(BENCH_PRELOAD)

$(BENCH_TOOLS): $(BUILD)/bench/tools/%: $(BUILD)/obj/bench/tools/%.o \
		$(BUILD)/obj/bench/tools/tool.o $(BUILD)/obj/base/reason.o $(CLOCK)
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) $^ -o $@

$(BUILD)/bench/tools/exchange: $(BUILD)/obj/bench/tools/channel.o $(BUILD)/obj/base/copy.o

$(BENCH_PRELOAD): $(BUILD)/obj/bench/tools/as_smc.o
	@mkdir -p $(@D)
	$(CC) $(ALL_CFLAGS) $(LDFLAGS) -shared $^ -o $@

.PHONY: bench bench-docs
bench:
	@tests/packages/get build bench netperf $(if $(PEER),,servers namespaces simcard lab)
	@$(MAKE) $(PARALLEL) all $(BENCH_TOOLS) $(BENCH_PRELOAD) $(SIMCARD_LIBRARIES)
	@BUILD=$(abspath $(BUILD)) bench/run $(if $(ROUNDS),--rounds $(ROUNDS)) \
		$(if $(SECONDS),--seconds $(SECONDS)) $(if $(PEER),--peer $(PEER)) \
		$(if $(PEER_ADDRESS),--peer-address $(PEER_ADDRESS)) $(SECTIONS)

bench-docs:
	@BUILD=$(abspath $(BUILD)) bench/run --publish

-include $(wildcard $(BUILD)/obj/bench/tools/*.d)
