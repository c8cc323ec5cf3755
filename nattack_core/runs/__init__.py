"""A whole run: its radii and its books, its directory, and its workers. See docs/runs.md."""
