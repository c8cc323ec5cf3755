"""Commands that examine a model or a saved run."""
