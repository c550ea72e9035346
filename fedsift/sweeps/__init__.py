"""Grids of runs, on Ray."""
