"""The goal, and the region that an example must lie in, say what counts as a success."""
