"""This package says what is recorded for each image, and what an attack returns."""
