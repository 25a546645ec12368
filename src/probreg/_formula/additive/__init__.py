"""The formula terms that are smooths, random effects and absorbed fixed effects."""
