"""Fixed and random effects that have too many levels for columns, and are eliminated from each Newton step."""
