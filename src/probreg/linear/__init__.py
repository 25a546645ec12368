"""Fit functions whose parameters are linear in the features."""
