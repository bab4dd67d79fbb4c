# make demo: netperf beside the kernel's TCP, natively on shared memory and then on RDMA.

.PHONY: demo demo-netperf
demo:
	@tests/packages/get build
	@$(MAKE) --silent $(PARALLEL) demo-netperf all
	@BUILD=$(abspath $(BUILD)) tests/demo shm
	@$(if $(LAB_ADDRESSES),,tests/packages/get lab)
	@BUILD=$(abspath $(BUILD)) tests/demo rdma

# It downloads while the rest compiles.
demo-netperf:
	@tests/packages/get netperf
