"""The split search of a distributional tree, and its traversal."""
