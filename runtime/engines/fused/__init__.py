"""The `fused` engine: the whole link as Triton kernels under CUDA graphs."""
