"""What the data checks cost, and how many planted copies of photos they find.

python -m benchmarks.checks cost PHOTOS
python -m benchmarks.checks copies PHOTOS

PHOTOS is a folder of 50,000 JPEG files, such as CIFAR-10's training images.
"""

import argparse
import csv
import logging
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from itertools import combinations
from pathlib import Path

import numpy as np
from PIL import Image

import fedsift
from noisy_data.checks.running import check_shard, written_shard
from noisy_data.schema.data_warnings import ChecksManifest

WARM_UP, SIZES = 100, (5_000, 50_000)
PHOTOS, PLANTED = 5_000, 50
COPIES = {  # the copy's scale, its file's suffix, and its quality
    "JPEG at quality 90": (1, "jpg", 90),
    "JPEG at quality 60": (1, "jpg", 60),
    "JPEG at quality 30": (1, "jpg", 30),
    "WebP at quality 75": (1, "webp", 75),
    "PNG": (1, "png", 0),
    "Twice the size, as JPEG": (2, "jpg", 75),
    "3/4 of the size, as JPEG": (0.75, "jpg", 75),
    "Half the size, as PNG": (0.5, "png", 0),
}

Source = dict[str, object]
"""Arguments of `import_data`."""


def link_photos(photos: list[Path], folder: Path) -> Source:
    for number, photo in enumerate(photos):
        (folder / str(number % 2)).mkdir(parents=True, exist_ok=True)
        (folder / str(number % 2) / photo.name).symlink_to(photo)
    return {"path": folder}


def write_arrays(photos: list[Path], folder: Path) -> Source:
    images = np.array([np.asarray(Image.open(photo)) for photo in photos])
    np.savez(folder / "photos.npz", x=images, y=np.arange(len(photos)) % 2)
    return {"path": folder / "photos.npz"}


def write_table(photos: list[Path], folder: Path) -> Source:
    rng = np.random.default_rng(0)
    numbers = rng.normal(50, 10, (len(photos), 15)).round(2)
    rows = [[*row, *rng.choice(list("abcd"), 6)] for row in numbers.tolist()]
    return _write_csv(folder, [*(f"c{n}" for n in range(20)), "label"], rows)


def write_texts(photos: list[Path], folder: Path) -> Source:
    words = np.random.default_rng(0).zipf(1.3, (len(photos), 40)).tolist()
    rows = [[" ".join(f"word{word}" for word in row), n % 2] for n, row in enumerate(words)]
    return _write_csv(folder, ["text", "label"], rows) | {"text_column": "text"}


def _write_csv(folder: Path, header: list[str], rows: list[list]) -> Source:
    with (folder / "table.csv").open("w", newline="") as file:
        csv.writer(file).writerows([header, *rows])
    return {"path": folder / "table.csv"}


SOURCES: dict[str, Callable[[list[Path], Path], Source]] = {
    "JPEG files": link_photos,
    "the same as npz": write_arrays,
    "CSV, 20 columns": write_table,
    "CSV, texts": write_texts,
}


def cost(photos: list[Path], scratch: Path) -> None:
    """In CPU seconds of one process, so without the command's start-up."""
    print("source            samples  the rest  checks  added (target: at most 50%)")
    for name, write in SOURCES.items():
        for size in (WARM_UP, *SIZES):
            (folder := scratch / "source").mkdir()
            source = write(photos[:size], folder)
            whole = _seconds(fedsift.import_data, **source, out=scratch / "shard", force=True)
            (scratch / "shard" / ChecksManifest.FILE).unlink()
            checks = _seconds(check_shard, shard=written_shard(scratch / "shard"))
            if size != WARM_UP:
                rest = whole - checks
                print(f"{name:16}  {size:7,}  {rest:8.2f}  {checks:6.2f}  {checks / rest:5.0%}")
            shutil.rmtree(folder)


def _seconds(function: Callable[..., object], **arguments: object) -> float:
    start = time.process_time()
    function(**arguments)
    return time.process_time() - start


def copies(photos: list[Path], scratch: Path) -> None:
    print(
        f"copy                      found of {PLANTED}  other pairs  (target: 45, and at most 25)"
    )
    photos = photos[:PHOTOS]
    for name, (scale, suffix, quality) in COPIES.items():
        link_photos(photos, folder := scratch / "photos")
        planted = set()
        for photo in photos[:: len(photos) // PLANTED][:PLANTED]:
            image = Image.open(photo)
            image = image.resize([round(scale * side) for side in image.size])
            image.save(folder / "0" / f"copy-{photo.stem}.{suffix}", quality=quality)
            planted.add(frozenset({photo.stem, f"copy-{photo.stem}"}))
        shard = fedsift.import_data(folder, out=scratch / "shard", force=True)
        named = {
            frozenset(pair)
            for warning in fedsift.inspect(shard).warnings
            for pair in combinations(re.findall(r"'[01]/(.*?)\.\w+'", warning.message), 2)
        }
        print(f"{name:24}  {len(named & planted):11}  {len(named - planted):11}")
        shutil.rmtree(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["cost", "copies"])
    parser.add_argument("photos", type=Path)
    options = parser.parse_args()
    logging.getLogger("fedsift").setLevel(logging.ERROR)
    photos = sorted(options.photos.resolve().glob("*.jpg"))
    with tempfile.TemporaryDirectory(prefix="fedsift-checks-") as scratch:
        (cost if options.what == "cost" else copies)(photos, Path(scratch))


if __name__ == "__main__":
    main()
