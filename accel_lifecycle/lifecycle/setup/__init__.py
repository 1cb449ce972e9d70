"""The host's own set-up, which no guest owns: VFs and RDMA node descriptions."""
