"""One module a use case. Nothing here knows of HTTP."""
