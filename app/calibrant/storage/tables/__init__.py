"""The tables, one topic a module."""
