"""The peer model servers. Each runs as a script in its own environment, on loopback only."""
