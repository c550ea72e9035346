"""Wrappers of Flower's stock strategies."""
