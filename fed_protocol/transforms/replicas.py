"""Requests in fewer bytes: each client holds a replica of the model, and is sent its change.

The server knows each replica exactly, so what one request loses is part of the next.
"""

import numpy as np

from fed_protocol.job import Job
from fed_protocol.operations import UnsoundReplyError
from noisy_learning.arrays import Arrays, under_prefix, with_prefix

Fields = dict[str, Arrays]

HELD, VERSION = "held", "version"  # in a client's memory
CHANGE = ".change"  # ends the name of an array that is compressed
NONE = 0  # the version of a client that holds nothing
VERSIONS_A_ROUND = 2**32


class StaleReplicaError(UnsoundReplyError):
    pass


class Replicas:
    """The server's record. Clients that were sent the same share one copy."""

    def __init__(self, job: Job, stored: Arrays, round_number: int) -> None:
        self._job = job
        self._versions = {name: int(n) for name, n in under_prefix(VERSION, stored).items()}
        self._held = {n: under_prefix(f"{HELD}.{n}", stored) for n in self._versions.values()}
        self._latest = round_number * VERSIONS_A_ROUND

    def stored(self) -> Arrays:
        arrays = with_prefix(VERSION, {name: np.array(n) for name, n in self._versions.items()})
        for version in sorted(set(self._versions.values())):
            arrays |= with_prefix(f"{HELD}.{version}", self._held[version])
        return arrays

    def forget(self, client: str) -> None:
        """It is not known whether a client that dropped out got its request."""
        self._versions.pop(client, None)

    def compressed(self, requests: dict[str, Fields]) -> dict[str, tuple[Fields, int, int]]:
        """For each client: what to send, the version that it must hold, and the next one."""
        shared: dict[tuple[int, ...], tuple[Fields, int, int]] = {}
        sent = {}
        for client, fields in requests.items():
            base = self._versions.get(client, NONE)
            if (key := (base, *map(id, fields.values()))) not in shared:
                self._latest += 1
                self._held[self._latest] = held = dict(self._held.get(base, {}))
                shared[key] = self._changes(fields, held), base, self._latest
            sent[client] = shared[key]
            self._versions[client] = shared[key][2]
        self._held = {version: self._held[version] for version in self._versions.values()}
        return sent

    def _changes(self, fields: Fields, held: Arrays) -> Fields:
        changes: Fields = {field: {} for field in fields}
        for field, arrays in fields.items():
            for name, array in arrays.items():
                if not self._job.is_compressible(array):
                    changes[field][name] = array
                    continue
                key = f"{field}.{name}"
                codec = self._job.codec(is_first=key not in held)
                changes[field][name + CHANGE] = change = codec.encode(array - held.get(key, 0))
                held[key] = held.get(key, 0) + codec.decode(change)
        return changes


def restored(job: Job, fields: Fields, memory: Arrays, base: int, version: int) -> Fields:
    """The client's half. It updates `memory`."""
    if base == NONE:
        for key in under_prefix(HELD, memory):
            del memory[f"{HELD}.{key}"]
    elif base != memory.get(VERSION):
        raise StaleReplicaError
    whole: Fields = {}
    for field, arrays in fields.items():
        whole[field] = {}
        for marked, array in arrays.items():
            if (name := marked.removesuffix(CHANGE)) != marked:
                key = f"{HELD}.{field}.{name}"
                change = job.codec(is_first=key not in memory).decode(array)
                memory[key] = array = memory.get(key, 0) + change
            whole[field][name] = array
    memory[VERSION] = np.array(version)
    return whole
