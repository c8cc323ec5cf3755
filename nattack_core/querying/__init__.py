"""This package opens a model, probes how it behaves, and counts every query."""
