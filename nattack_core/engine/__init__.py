"""The search loop, and the code that decides each verdict."""
