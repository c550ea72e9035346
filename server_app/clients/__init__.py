"""Finding the clients, and keeping track of who is there."""
