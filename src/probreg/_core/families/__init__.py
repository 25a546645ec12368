"""The loss, score and information of each family, and the estimation of its shape parameters."""
