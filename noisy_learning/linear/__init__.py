"""A linear head trained from sums over clients, as if their data were pooled; its audit."""
