"""This package examines a model or a saved run."""
