"""Gradient boosting of every parameter of a family."""
