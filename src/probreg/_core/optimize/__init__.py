"""Optimization methods that do not depend on a model."""
