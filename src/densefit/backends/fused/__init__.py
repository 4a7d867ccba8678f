"""The default engine: Numba kernels around BLAS, in float32."""
