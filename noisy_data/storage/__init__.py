"""Shards and scenes on disk."""
