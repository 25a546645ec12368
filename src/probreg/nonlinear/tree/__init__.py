"""One tree whose splits respond to a change in any parameter of a family."""
