"""The scoring protocol, the baseline and the ablation of the dynamic panel model."""
