"""Calibrant makes a deployed classifier better without retraining it."""

__version__ = "0.1.0"
