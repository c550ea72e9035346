"""A user's own images, tables and arrays, read as people save them."""
