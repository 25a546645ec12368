"""Thread counts, the limit on BLAS threads, progress bars and optional imports."""
