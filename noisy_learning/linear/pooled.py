"""The same exchanges within one process, for features that are already in one place."""

from collections.abc import Sequence

import numpy as np

from noisy_data.schema.task import Ints
from noisy_learning.arrays import Arrays, add_weighted
from noisy_learning.linear import server
from noisy_learning.linear.audit import Audit, audit
from noisy_learning.linear.client import OPERATIONS
from noisy_learning.linear.features import Floats
from noisy_learning.linear.groups import with_groups

Shards = Sequence[tuple[Floats, Ints]]


def exchange(
    state: Arrays, shards: Shards, caches: dict[int, Arrays], groups: Ints | None = None
) -> Arrays:
    """Make one exchange with the clients whose caches are given, and return the next state."""
    sums: Arrays = {}
    answered = []
    for client, cache in caches.items():
        if (request := server.request(state, client)) is not None:
            request = with_groups(request, groups)
            reply = OPERATIONS[server.operation(state)](*shards[client], request, cache)
            add_weighted(sums, reply, np.float64(1))
            answered.append(client)
    return server.advance(state, sums, answered)


def train(state: Arrays, shards: Shards, until: str = "", groups: Ints | None = None) -> Arrays:
    """Go on to the end, or stop before the operation `until`. `groups` are a lone shard's."""
    caches: dict[int, Arrays] = {client: {} for client in range(len(shards))}
    while not server.done(state) and server.operation(state) != until:
        state = exchange(state, shards, caches, groups)
    return state


def audit_alone(features: Floats, labels: Ints, classes: int) -> Audit:
    """Audit labels with a ridge head fitted to these features (samples x width) alone.

    Features from a network that has memorised the labels carry them, and will clear them.
    """
    state = server.start(1, features.shape[1], classes)
    state = train(state, [(features, labels)], until="gradient")
    return audit(features, labels, server.judge(state), trained_on=True)
