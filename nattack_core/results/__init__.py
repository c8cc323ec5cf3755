"""What is recorded for each image, and what an attack returns."""
