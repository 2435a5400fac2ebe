"""Penalised maximum likelihood, shared by the methods that reshape probabilities."""
