"""What a strategy can ask of a client, and what the client has at hand to answer."""
