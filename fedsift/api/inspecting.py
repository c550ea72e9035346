"""The verb that says what a scene or a shard holds."""

from pathlib import Path

from noisy_data.inspection import Inspection, inspect_folder
from noisy_learning.backbones.cache_layout import cached_embeddings


def inspect(folder: str | Path) -> Inspection:
    """Check a scene or a shard against its checksums, and say what it holds and what is amiss.

    Args:
        folder: What `build` or `import_data` wrote, or a folder of imported shards.

    Returns:
        The `dataset`, its `classes`, the `checksum`, and `clients`, of which a shard has one. Each
        client has a `name`, a `size`, `class_counts` with an entry for each class, and the number
        of labels `flipped`, which is None without the truth. A scene also has its `test_size`,
        `recipe` and `notes`. Each of the `warnings` has a `kind` and a `message`; docs/checks.md
        lists the kinds. Embeddings that a run has left in the cache are used, and none is made.

    Raises:
        InputError: The folder is none of these, a file in it was changed, or its shards do not
            fit together.

    Example:
        >>> scene = fedsift.build("digits", out="noisy", clients=1, noise="global-sym=0.5")
        >>> [(client.size, client.flipped) for client in fedsift.inspect(scene).clients]
        [(1433, 716)]
    """
    return inspect_folder(Path(folder), cached_embeddings)
