"""One module for each area, each with a list named CASES."""
