"""This package holds the search loop, and the code that decides each verdict."""
