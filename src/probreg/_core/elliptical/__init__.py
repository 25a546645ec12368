"""The moment pass of normal and Student t fits, least squares, the t iterations and the search for df."""
