"""The HTTP edge: thin routes over the services."""
