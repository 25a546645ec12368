"""Families of continuous outcomes that have no GLM form."""
