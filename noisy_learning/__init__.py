"""Models, batches and noisy-label methods. Nothing here knows about Flower."""
