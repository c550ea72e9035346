"""Telling cells apart in few words. The command line imports this, so it imports nothing heavy."""

from collections.abc import Mapping, Sequence

SELF_EVIDENT = ("dataset", "partition", "noise", "strategy", "method", "model")
Keys = Mapping[str, object]


def varying_keys(cells: Sequence[Keys]) -> list[str]:
    """The keys in which the cells differ, with the seed last."""
    keys = sorted(dict.fromkeys(key for cell in cells for key in cell), key="seed".__eq__)
    varying = [key for key in keys if any(cell.get(key) != cells[0].get(key) for cell in cells)]
    return varying or ["strategy", "method"]


def describe(cell: Keys, keys: Sequence[str]) -> str:
    return " ".join(
        f"{cell[key]}" if key in SELF_EVIDENT else f"{key}={cell[key]}"
        for key in keys
        if key in cell
    )
