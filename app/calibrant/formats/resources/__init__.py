"""A model's classes, counts, costs, hierarchy and head."""
