"""Kernels of the dynamic panel model: its filters, and the numerics of sums of independent shocks."""
