"""CIFAR-10N's photos and NoisyAG-News, laid out for `fedsift.build`."""

import csv
import shutil
from pathlib import Path
from typing import Any

SYNTHETIC = {
    "clean": {"noise": "clean"},
    "40% symmetric": {"noise": "global-sym=0.4"},
    "40% asymmetric": {"noise": "global-asym=0.4"},
    "three bad clients": {"noise": "share-sym=0.3,0.7,0.9"},
}
SKEWED = {"clients": 10, "partition": "noniid-labeldir=0.1"}


def read_rows(path: Path) -> list[dict[str, str]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def photos(folder: Path, work: Path, count: int, tested: int) -> dict[str, Any]:
    """Lay out the first `count` training photos, and the first `tested` of each test class."""
    rows = read_rows(folder / "train.csv")[:count]
    tests = [f for each in (folder / "test").iterdir() for f in sorted(each.iterdir())[:tested]]
    for file in [*(folder / row["file"] for row in rows), *tests]:
        (work / file.relative_to(folder)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, work / file.relative_to(folder))
    with (work / "train.csv").open("w", newline="") as sheet:
        writer = csv.DictWriter(sheet, list(rows[0]))
        writer.writeheader()
        writer.writerows(row | {"file": Path(row["file"]).name} for row in rows)
    return {"labels": work / "train.csv", "label_column": "clean", "test": work / "test"}


def news(folder: Path, work: Path) -> dict[str, Any]:
    """Write the test texts under the training file's headings."""
    test = work / "test.csv"
    with test.open("w", newline="", encoding="utf-8") as file:
        rows = [(row["text"], row["label"]) for row in read_rows(folder / "test.csv")]
        csv.writer(file).writerows([("text", "true_label"), *rows])
    return {"text_column": "text", "label_column": "true_label", "test": test}
