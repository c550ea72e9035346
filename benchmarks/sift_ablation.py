"""`sift` with one part at a time turned off, on a fifth of each data set."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.cells import arguments, cell, scene, table

SCENES: dict[str, dict[str, Any]] = {
    "`labeldir`, `global-asym=0.4`": {
        "dataset": "mnist",
        "partition": "noniid-labeldir=0.1",
        "noise": "global-asym=0.4",
        "samples": 12_000,
    },
    "CIFAR-10N `worst`": {"dataset": "cifar10n", "noise": "real=worst", "samples": 10_000},
}
PROTOCOL = {"strategy": "chunked", "rounds": 10, "model": "cnn"}
SCHEDULE = {"lr": 0.05, "lr-schedule": "cosine", "weight-averaging": 0.99}
OPTIONS = ("majority=false", "anchor=0", "sharpen=0", "cautious=false")
VARIANTS: dict[str, dict[str, Any]] = {
    "`sift`": {"method": "sift"},
    **{f"`{option}`": {"method": "sift", "method-options": option} for option in OPTIONS},
    "`ce`, same schedule": SCHEDULE,
    "`ce`": {},
}


def rows(args: Namespace) -> Iterator[list[str]]:
    sources = {"mnist": args.source, "cifar10n": args.cifar10n}
    scenes = [scene(args.work, source=sources[r["dataset"]], **r) for r in SCENES.values()]
    for name, settings in VARIANTS.items():
        yield [
            name,
            *(f"{cell(args.work, s, **PROTOCOL, **settings).accuracy:.2%}" for s in scenes),
        ]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--cifar10n", type=Path, help="CIFAR-10N's files, instead of a download")
    table(["Variant", *SCENES], rows(parser.parse_args()))


if __name__ == "__main__":
    main()
