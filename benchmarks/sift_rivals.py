"""`sift` beside published methods, each with its defaults, under weighted FedAvg."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from statistics import mean

from benchmarks.cells import arguments, cell, scene, table

METHODS: dict[str, dict[str, object]] = {
    "sift": {"method": "sift"},
    "control": {"lr": 0.05, "lr-schedule": "cosine"},  # `ce` with sift's schedule
    **{name: {"method": name} for name in ("ce", "sce", "gce", "coteaching", "m-dyr-h", "feddiv")},
}
SCENES = list(
    product(("noniid-#label=3", "noniid-labeldir=0.1"), ("global-asym=0.4", "local-sym=0.3,0.5"))
)
SEED = 2
PROTOCOL = {"strategy": "weighted-fedavg", "rounds": 30, "seed": SEED}


def rows(args: Namespace) -> Iterator[list[str]]:
    folders = [
        scene(args.work, "mnist", args.source, partition=partition, noise=noise, seed=SEED)
        for partition, noise in SCENES
    ]
    for method in args.methods:
        scores = [cell(args.work, each, **METHODS[method], **PROTOCOL).accuracy for each in folders]
        yield [f"`{method}`", *(f"{score:.2%}" for score in (*scores, mean(scores)))]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    names = (f"`{partition}`, `{noise}`" for partition, noise in SCENES)
    table(["Method", *names, "Mean"], rows(parser.parse_args()))


if __name__ == "__main__":
    main()
