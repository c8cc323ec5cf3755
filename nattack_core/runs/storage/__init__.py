"""This package reads and writes the run directory, which docs/run-format.md describes."""
