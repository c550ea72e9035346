"""The verbs for scenes."""

from pathlib import Path

from noisy_data.build import Recipe, build_scene
from noisy_data.inspection import Inspection, inspect_folder


def build(
    dataset: str,
    *,
    out: str | Path,
    source: str | Path | None = None,
    clients: int = 10,
    partition: str = "iid",
    noise: str = "clean",
    split_on: str = "clean",
    samples: int | None = None,
    holdout: float = 0.0,
    seed: int = 1,
    force: bool = False,
) -> Path:
    """Split a data set among clients, corrupt its labels, and return the scene's folder."""
    recipe = Recipe.parse(clients, partition, noise, split_on, seed, samples, holdout)
    build_scene(dataset, recipe, Path(out), None if source is None else Path(source), force)
    return Path(out)


def inspect(folder: str | Path) -> Inspection:
    """Check a scene or a shard against its checksums, and say what it holds."""
    return inspect_folder(Path(folder))
