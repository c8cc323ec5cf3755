"""A Result in words, figures and HTML."""
