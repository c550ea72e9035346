"""Declaring the single numbers of a summary."""

from noisy_learning.arrays import ArraySpec


def shares(*names: str) -> dict[str, ArraySpec]:
    """Each lies between 0 and 1, as a flag does too."""
    return dict.fromkeys(names, ArraySpec(low=0, high=1))
