"""The Triton kernels. `docs/fused.md` describes the data that they share."""
