"""Opening a model, probing how it behaves, and counting every query."""
