"""The dashboard's files. They run in a browser, and know the server by its public API alone."""

from pathlib import Path

STATIC = Path(__file__).with_name("static")
