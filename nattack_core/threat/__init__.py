"""What counts as a success: the goal, and the region that an example must lie in."""
