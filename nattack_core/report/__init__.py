"""This package shows a Result in words, figures and HTML."""
