"""Making a scene: partitions and label noise."""
