"""Local intrinsic dimensionality, which rises as a model's predictions are fitted to noise."""

import torch
from torch import Tensor

MOST_QUERIES = 2048  # enough for a mean, and keeps the cost linear in the shard's size
MOST_DISTANCES = 2**22  # held at once
FEWEST_POINTS = 3
TINY = 1e-12


def mean_intrinsic_dimension(points: Tensor, neighbours: int) -> float | None:
    """The mean of the maximum-likelihood estimates. None if the points are too few or alike."""
    if len(points) < FEWEST_POINTS:
        return None
    count = min(neighbours, len(points) - 1)
    queries = points[torch.randperm(len(points), device=points.device)[:MOST_QUERIES]]
    parts = queries.split(max(1, MOST_DISTANCES // len(points)))
    distances = torch.cat([_nearest(part, points, count) for part in parts]).clamp_min(TINY)
    spreads = -(distances / distances[:, -1:]).log().mean(1)
    spreads = spreads[spreads > 0]
    return float(spreads.reciprocal().mean()) if len(spreads) else None


def _nearest(queries: Tensor, points: Tensor, count: int) -> Tensor:
    # The faster way, by a matrix product, loses the small distances between confident predictions.
    distances = torch.cdist(queries, points, compute_mode="donot_use_mm_for_euclid_dist")
    return distances.topk(count + 1, largest=False).values[:, 1:]  # the nearest is itself
