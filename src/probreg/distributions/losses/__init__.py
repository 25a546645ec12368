"""Insurance losses: layers, compound distributions and the total of a portfolio."""
