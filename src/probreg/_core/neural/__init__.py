"""The layers of a multilayer perceptron, and its training."""
