"""Small dense linear algebra shared by the solvers and the distributions."""
