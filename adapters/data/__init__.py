"""Images, labels and class lists, from arrays and from files."""
