"""A classifier's outputs and labels, from arrays or tables."""
