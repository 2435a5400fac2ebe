"""Live traffic: what `predict` serves, how well it is going, and labels that arrive late."""
