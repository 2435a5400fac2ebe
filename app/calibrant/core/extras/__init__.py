"""Builders of a version's extras: one module for each name that `include` accepts."""
