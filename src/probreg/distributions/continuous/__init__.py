"""Distributions of one output that have a density."""
