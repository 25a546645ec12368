"""What the results of different models share."""
