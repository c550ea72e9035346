"""What `lbfgs` and `chunked` become under --epsilon: strategies that ask only for noised sums."""
