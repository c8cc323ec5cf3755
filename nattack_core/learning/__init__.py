"""A distribution of adversarial examples for each image: learning it, and drawing from it."""
