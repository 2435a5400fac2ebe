"""The peer model servers. Each runs as a script in its own environment, on loopback only."""

REQUIREMENTS = {
    "mlserver": ("mlserver==1.7.1", "httptools"),
    "kserve": ("kserve==0.21.0",),
    "litserve": ("litserve==0.2.19", "numpy"),
}
