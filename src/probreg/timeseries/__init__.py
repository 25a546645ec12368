"""Fits on windows of consecutive rows, in time order."""
