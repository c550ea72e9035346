"""Local epochs at every client, and an average of the models."""
