"""The grids that carry messages. Strategies see only Flower's `Grid`."""
