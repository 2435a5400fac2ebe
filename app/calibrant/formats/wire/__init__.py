"""The requests and replies of predictions."""
