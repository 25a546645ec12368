"""Fit functions in which every parameter of a family depends on the inputs."""
