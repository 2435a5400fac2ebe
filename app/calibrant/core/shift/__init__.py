"""How well a model does on rows that nobody has labelled."""

LEVEL = 0.9
"""The share of cases that an interval around an estimate is meant to cover."""
