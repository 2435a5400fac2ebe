"""The commands. `--help` imports them all, so each imports what it needs inside its body."""
