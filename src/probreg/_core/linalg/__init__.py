"""BLAS and LAPACK, Gram matrices, triangular factorizations and rank updates."""
