"""The engine's fast path on CUDA devices: Triton kernels that read the KV cache in place, and CUDA graphs."""
