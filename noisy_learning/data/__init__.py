"""From a shard to batches on a device."""
