"""The verbs for scenes, shards, runs and the demo."""
