"""Peak memory of building a Clothing1M scene from a list of a million lines.

The scene takes about 15 GB in the temporary folder (set TMPDIR to move it) and is then deleted.
"""

import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
from PIL import Image

from fedsift_base.files import check_free_space
from noisy_data.datasets import clothing1m
from noisy_data.synthesis.build import Recipe, build_scene

TARGET_BYTES = 1e9
CLASSES = 14
IMAGES = 1000


def measure(train: int = 1_000_000, test: int = 10_526) -> float:
    """Return the peak resident bytes of a fresh process that builds the scene."""
    with tempfile.TemporaryDirectory(prefix="fedsift-clothing1m-") as scratch:
        source, scene = Path(scratch) / "clothing1m", Path(scratch) / "scene"
        check_free_space(scene, (min(train, clothing1m.SUBSET) + test) * clothing1m.SIDE**2 * 3)
        _write_source(source, train, test)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
            return fresh.submit(_build, source, scene).result()


def _write_source(root: Path, train: int, test: int) -> None:
    """Every line has its own path, as in the real lists. Linked folders share the images."""
    rng = np.random.default_rng(0)
    (root / "pool").mkdir(parents=True)
    for row in range(min(IMAGES, train + test)):
        image = Image.fromarray(rng.integers(0, 256, (48, 36, 3), dtype=np.uint8))
        image.save(root / "pool" / Path(_key(row)).name)
    for row in range(0, train + test, IMAGES):
        folder = (root / _key(row)).parent
        folder.parent.mkdir(parents=True, exist_ok=True)
        folder.symlink_to(root / "pool")
    (root / clothing1m.CLASS_NAMES).write_text("".join(f"class {n}\n" for n in range(CLASSES)))
    for keys_name, labels_name, rows in (
        (clothing1m.TRAIN_KEYS, clothing1m.TRAIN_LABELS, range(train)),
        (clothing1m.TEST_KEYS, clothing1m.TEST_LABELS, range(train, train + test)),
    ):
        with (root / keys_name).open("w") as keys, (root / labels_name).open("w") as labels:
            for row, label in zip(rows, rng.integers(CLASSES, size=len(rows)), strict=True):
                keys.write(f"{_key(row)}\n")
                labels.write(f"{_key(row)} {label}\n")


def _key(row: int) -> str:
    folder, image = divmod(row, IMAGES)
    return f"images/{folder % 10}/{folder // 10:02}/{image:010},{image:010}.jpg"


def _build(source: Path, scene: Path) -> float:
    recipe = Recipe.parse(10, "noniid-labeldir=0.1", "real")
    build_scene(lambda: clothing1m.load_clothing1m(source), recipe, scene)
    status = Path("/proc/self/status")
    if status.exists():  # on Linux, `ru_maxrss` starts from the parent's peak
        return 1024 * float(status.read_text().split("VmHWM:")[1].split()[0])
    return float(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)  # bytes on macOS


if __name__ == "__main__":
    print(f"Clothing1M build: peak {measure() / 1e6:,.0f} MB (target {TARGET_BYTES / 1e6:,.0f} MB)")
