"""What a search may start from: a prior, or an initialiser."""
