"""This package learns a distribution of adversarial examples for each image, and draws from it."""
