"""Differential privacy's arithmetic: accounting, secure noise and clipped sums."""
