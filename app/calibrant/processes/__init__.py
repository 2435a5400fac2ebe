"""Start the API and the workers as processes, and keep them running."""
