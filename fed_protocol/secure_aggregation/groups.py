"""Which groups may be told a sum that does not change, such as the Gram matrix.

Two such sums differ by the clients in which their groups differ. So the groups that have been told
cut the clients into blocks, and no block may be smaller than the smallest group.
"""

from collections.abc import Collection, Sequence

Group = frozenset[str]


def is_safe(group: Collection[str], released: Collection[Group], smallest: int) -> bool:
    if frozenset(group) in released:
        return True
    parts = (
        part
        for block in _blocks(group, released)
        for part in (block.intersection(group), block.difference(group))
        if part
    )
    return all(len(part) >= smallest for part in parts)


def largest_safe(wanted: Sequence[str], released: Collection[Group], smallest: int) -> list[str]:
    """Those of the `wanted` that can take part. The last are left out first."""
    kept: set[str] = set()
    for block in _blocks(wanted, released):
        here = [name for name in wanted if name in block]
        if len(here) < len(block):
            here = here[: max(len(block) - smallest, 0)]
        if len(here) >= smallest:
            kept.update(here)
    return [name for name in wanted if name in kept or frozenset(wanted) in released]


def _blocks(group: Collection[str], released: Collection[Group]) -> list[Group]:
    """Clients are in one block if they were in the same earlier groups."""
    blocks: dict[tuple[bool, ...], set[str]] = {}
    for name in set(group).union(*released):
        blocks.setdefault(tuple(name in each for each in released), set()).add(name)
    return [frozenset(block) for block in blocks.values()]
