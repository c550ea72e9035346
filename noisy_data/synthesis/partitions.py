"""FedNoisy's four ways to split samples among clients.

The order of the random draws is part of the contract: a seed gives the benchmark's own split.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import RandomState
from numpy.typing import NDArray

from fedsift_base.errors import InputError, unknown
from noisy_data.schema.task import Ints

BY_COLUMN = "column"
FORMS = {
    "iid": "iid",
    "noniid-quantity": "noniid-quantity=0.1",
    "noniid-labeldir": "noniid-labeldir=0.1",
    "noniid-#label": "noniid-#label=3",
    BY_COLUMN: "column=site",
}
QUANTITY_MINIMUM = 10
# Retries are bounded by work, not by time, so that a seed gives one result on any machine.
RETRY_WORK = 30_000_000


@dataclass(frozen=True)
class Partition:
    kind: str
    value: float = 0
    column: str = ""
    smallest: int | None = None  # the fewest samples of a client; None is the kind's own rule

    @classmethod
    def parse(cls, text: str) -> "Partition":
        kind, equals, argument = (part.strip() for part in text.partition("="))
        kind = "noniid-#label" if kind == "noniid-label" else kind
        if kind not in FORMS:
            raise unknown("--partition", text, FORMS.values())
        if kind == "iid":
            if equals:
                raise InputError(f"--partition iid takes no value, but got '{text}'.")
            return cls(kind)
        if kind == BY_COLUMN:
            if not argument:
                raise InputError(f"--partition '{text}' needs a name, as in {FORMS[kind]}.")
            return cls(kind, column=argument)
        whole = kind == "noniid-#label"
        try:
            value = int(argument) if whole else float(argument)
        except ValueError:
            value = 0
        if not 0 < value < math.inf:
            raise InputError(
                f"--partition '{text}' needs a {'whole ' * whole}number above 0, "
                f"as in {FORMS[kind]}."
            )
        return cls(kind, value)

    def at_least(self, smallest: int | None) -> "Partition":
        if smallest is not None and self.column:
            raise InputError("A column decides the clients' sizes. Leave out --min-client-size.")
        if smallest is not None and smallest < 1:
            raise InputError(f"--min-client-size must be at least 1, but got {smallest}.")
        return replace(self, smallest=smallest)

    def __str__(self) -> str:
        return self.kind if self.kind == "iid" else f"{self.kind}={self.column or self.value}"


def split(
    partition: Partition, labels: Ints, num_classes: int, clients: int, rng: RandomState
) -> tuple[list[Ints], list[str]]:
    """Return each client's sample indices, and notes on whatever was dropped or repaired."""
    if clients > len(labels):
        raise InputError(
            f"{clients:,} clients cannot share {len(labels):,} samples. Lower --clients."
        )
    parts, notes = _split(partition, labels, num_classes, clients, rng)
    if dropped := len(labels) - sum(map(len, parts)):
        notes.append(f"{dropped} sample(s) were left over by rounding and are in no shard.")
    return parts, notes


def _split(
    partition: Partition, labels: Ints, num_classes: int, clients: int, rng: RandomState
) -> tuple[list[Ints], list[str]]:
    notes: list[str] = []
    value, smallest = partition.value, partition.smallest
    if smallest and smallest * clients > len(labels):
        raise InputError(
            f"{clients:,} clients can have {len(labels) // clients:,} each at most, so lower "
            f"--min-client-size from {smallest:,}, or lower --clients."
        )
    if partition.kind == "iid":
        parts = _cut(rng.permutation(len(labels)), np.full(clients, len(labels) // clients))
    elif partition.kind == "noniid-quantity":
        sizes = _draw_sizes(len(labels), clients, value, smallest or QUANTITY_MINIMUM, rng, notes)
        parts = _cut(rng.permutation(len(labels)), sizes)
    elif partition.kind == "noniid-labeldir":
        parts = _by_dirichlet(
            labels, num_classes, clients, value, smallest or num_classes, rng, notes
        )
    else:
        parts = _by_class_count(labels, num_classes, clients, int(value), rng, notes)
        if smallest and (moved := _top_up(parts, smallest)):
            notes.append(_moved(moved, smallest))
    return parts, notes


def split_groups(
    partition: Partition, labels: Ints, groups: Ints, classes: int, clients: int, rng: RandomState
) -> tuple[list[Ints], list[str]]:
    """As `split`, but of whole groups, each of which counts as a sample of its commonest label."""
    from scipy.sparse import coo_array

    _, own = np.unique(groups, return_inverse=True)
    if clients > (count := own.max() + 1):
        raise InputError(f"{clients:,} clients cannot share {count:,} groups. Lower --clients.")
    commonest = np.asarray(coo_array((np.ones(len(own)), (own, labels))).tocsr().argmax(axis=1))
    parts, notes = _split(partition, commonest.ravel(), classes, clients, rng)
    holders = np.arange(count) % clients  # stands only for those that rounding left over
    for client, part in enumerate(parts):
        holders[part] = client
    order = rng.permutation(len(own))
    order = order[np.argsort(holders[own[order]], kind="stable")]
    notes = [f"In splitting {count:,} groups, each taken as one sample: {note}" for note in notes]
    return _cut(order, np.bincount(holders[own], minlength=clients)), notes


def _cut(indices: Ints, sizes: Ints) -> list[Ints]:
    return np.split(indices, np.cumsum(sizes))[:-1]


def _shares(alpha: float, clients: int, rng: RandomState) -> NDArray[np.float64]:
    shares: NDArray[np.float64] = rng.dirichlet(np.full(clients, alpha))
    if np.isfinite(shares).all() and shares.any():
        return shares
    # The gamma draws underflowed or overflowed: take the distribution's limit.
    if alpha > 1:
        return np.full(clients, 1 / clients)
    return np.eye(1, clients, rng.randint(clients)).ravel()


def _draw_sizes(
    total: int, clients: int, alpha: float, smallest: int, rng: RandomState, notes: list[str]
) -> Ints:
    tries = RETRY_WORK // (600 + 3 * clients)
    for _ in range(tries):
        shares = _shares(alpha, clients, rng)
        if shares.min() * total >= smallest:
            return (shares * total).astype(np.int64)
    minimum = min(smallest, total // clients)
    notes.append(
        f"None of {tries:,} draws gave every client {smallest} samples. Each client got "
        f"{minimum}, and the rest follow the last draw."
    )
    return minimum + (shares * (total - minimum * clients)).astype(np.int64)


def _by_dirichlet(
    labels: Ints,
    num_classes: int,
    clients: int,
    alpha: float,
    smallest: int,
    rng: RandomState,
    notes: list[str],
) -> list[Ints]:
    by_class = [np.flatnonzero(labels == label) for label in range(num_classes)]
    tries = max(1, RETRY_WORK // (len(labels) + num_classes * (1000 + 4 * clients)))
    for _ in range(tries):
        sizes = np.zeros(clients, dtype=np.int64)
        drawn = []
        for members in by_class:
            shuffled = rng.permutation(members)
            has_room = sizes < len(labels) / clients
            shares = _shares(alpha, clients, rng) * has_room
            if not shares.any():
                shares[sizes.argmin()] = 1
            cuts = (np.cumsum(shares / shares.sum()) * len(members)).astype(np.int64)[:-1]
            sizes += np.diff(cuts, prepend=0, append=len(members))
            drawn.append((shuffled, cuts))
        if sizes.min() >= smallest:
            break
    pieces = [np.split(shuffled, cuts) for shuffled, cuts in drawn]
    parts = [np.concatenate(own) for own in zip(*pieces, strict=True)]
    if sizes.min() < smallest:
        minimum = min(smallest, len(labels) // clients)
        repair = _moved(_top_up(parts, minimum), minimum)
        notes.append(f"None of {tries:,} draws gave every client {smallest} samples. {repair}")
    return [rng.permutation(part) for part in parts]


def _by_class_count(
    labels: Ints, num_classes: int, clients: int, count: int, rng: RandomState, notes: list[str]
) -> list[Ints]:
    if count > num_classes:
        raise InputError(
            f"noniid-#label={count} asks for more classes than the data's {num_classes}."
        )
    held = [{client % num_classes} for client in range(clients)]
    for own in held:
        while len(own) < count:
            own.add(int(rng.randint(num_classes)))
    for label in sorted(set(labels.tolist()).difference(*held)):
        client = min(range(clients), key=lambda index: len(held[index]))
        held[client].add(label)
        notes.append(f"No client drew class {label}, so client-{client} holds it as well.")

    pieces: list[list[Ints]] = [[] for _ in range(clients)]
    for label in sorted(set().union(*held)):
        holders = [client for client, own in enumerate(held) if label in own]
        shuffled = rng.permutation(np.flatnonzero(labels == label))
        for client, piece in zip(holders, np.array_split(shuffled, len(holders)), strict=True):
            pieces[client].append(piece)
    parts = [np.concatenate(own) for own in pieces]
    if moved := _top_up(parts, 1):
        notes.append(f"{moved} client(s) drew no sample and got one from the largest clients.")
    return parts


def _moved(count: int, minimum: int) -> str:
    return (
        f"{count} sample(s) were moved from the largest clients, so that each has at least "
        f"{minimum}."
    )


def _top_up(parts: list[Ints], minimum: int) -> int:
    """Move samples from the largest parts to those under `minimum`; return how many."""
    sizes = np.array([len(part) for part in parts])
    moved = 0
    for needy in np.flatnonzero(sizes < minimum):
        while sizes[needy] < minimum:
            donor = sizes.argmax()
            count = int(min(minimum - sizes[needy], sizes[donor] - minimum))
            parts[needy] = np.concatenate([parts[needy], parts[donor][-count:]])
            parts[donor] = parts[donor][:-count]
            sizes[needy] += count
            sizes[donor] -= count
            moved += count
    return moved
