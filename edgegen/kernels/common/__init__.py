"""What all families of kernels share: the contract of a kernel, and helpers that write C."""
