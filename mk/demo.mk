# make demo: netperf beside the kernel's TCP, natively on shared memory and then on RDMA.

.PHONY: demo
demo:
	@tests/packages/get build netperf
	@$(MAKE) --silent $(PARALLEL) all
	@BUILD=$(abspath $(BUILD)) tests/demo shm
	@$(if $(LAB_ADDRESSES),,tests/packages/get lab)
	@BUILD=$(abspath $(BUILD)) tests/demo rdma
