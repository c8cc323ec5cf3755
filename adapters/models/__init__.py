"""The kinds of model that can be attacked, behind one protocol."""
