"""Metrics of an adjuster on labelled rows, their intervals, and reports."""
