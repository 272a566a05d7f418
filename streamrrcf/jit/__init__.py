"""numba decorators, SIMD intrinsics and random numbers for kernels."""
