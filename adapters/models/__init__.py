"""Every kind of model that can be attacked is here, behind one protocol."""
