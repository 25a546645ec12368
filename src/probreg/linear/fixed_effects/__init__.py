"""Regression on categorical features with many levels."""
