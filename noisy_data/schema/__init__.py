"""What a model must know about the data, and how parties agree on it."""
