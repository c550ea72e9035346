"""Checking a run, and driving it round after round."""
