"""A linear head from sums over whole shards, which equals training on the pooled data."""
