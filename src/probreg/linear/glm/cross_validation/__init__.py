"""Choose the strength of a GLM's elastic net by the cross-validated log score."""
