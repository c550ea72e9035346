"""The ways in which messages travel. Strategies see only Flower's `Grid`."""
