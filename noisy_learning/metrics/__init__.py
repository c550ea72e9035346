"""How good predictions are, and how to calibrate their probabilities."""
