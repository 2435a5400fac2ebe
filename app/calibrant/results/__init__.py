"""What the client and the library return: records, predictions, and how they are shown."""
