"""Regression in which every parameter of a family is linear in its own features."""
