"""This package takes a whole run through its radii, into its directory and onto workers."""
