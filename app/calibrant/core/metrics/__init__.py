"""Figures that describe an adjuster on labelled rows."""
