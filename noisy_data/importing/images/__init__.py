"""Image files: finding them, matching them to labels, and decoding them."""
