"""Ensembles of multilayer perceptrons, with one head for each parameter of a family."""
