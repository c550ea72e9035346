"""What server and clients agree on: the run's settings, the messages, and the grids."""
