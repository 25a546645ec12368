"""Products with dense, sparse and categorical columns, and the factorization of labels."""
