"""A package that calls probreg from its own compiled, parallel loops."""
