"""The run directory. docs/run-format.md describes its files."""
