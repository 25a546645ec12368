"""Distributions of linear combinations of independent heavy-tailed shocks."""
