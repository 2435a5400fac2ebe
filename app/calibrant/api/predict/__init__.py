"""Predictions, answered in plain ASGI: FastAPI's routing alone would cost more than the work."""
