"""This package connects to models, other libraries' arrays, and image and label files."""
