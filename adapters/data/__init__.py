"""This package reads images, labels and class lists, from arrays and from files."""
