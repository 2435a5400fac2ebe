"""Estimates of how stored models do on data that nobody has labelled."""
