"""NumPy arrays of images or features."""
