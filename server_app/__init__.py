"""The ServerApp: it chooses grid and strategy, scores each round, and keeps the run folder."""
