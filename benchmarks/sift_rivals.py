"""`sift` beside published methods, each with its defaults, under weighted FedAvg."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from statistics import mean

from benchmarks.cells import arguments, cell, scene, table
from noisy_learning import methods

METHODS: dict[str, dict[str, object]] = {
    "sift": {"method": "sift"},
    **{
        option: {"method": "sift", "method-options": option}
        for option in ("merge=false", "precondition=false")
    },
    "control": {"lr": 0.05, "lr-schedule": "cosine"},  # `ce` with sift's schedule
    **{name: {"method": name} for name in methods.METHODS},
}
PARTITIONS = ["noniid-#label=3", "noniid-labeldir=0.1"]
NOISES = ["global-asym=0.4", "local-sym=0.3,0.5"]
SEED = 2


def rows(args: Namespace) -> Iterator[list[str]]:
    protocol = {"strategy": "weighted-fedavg", "rounds": args.rounds, "seed": SEED}
    folders = [
        scene(args.work, "mnist", args.source, partition=partition, noise=noise, seed=SEED)
        for partition, noise in product(args.partitions, args.noises)
    ]
    for method in args.methods:
        scores = [cell(args.work, each, **METHODS[method], **protocol).accuracy for each in folders]
        yield [f"`{method}`", *(f"{score:.2%}" for score in (*scores, mean(scores)))]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--partitions", nargs="+", default=PARTITIONS)
    parser.add_argument("--noises", nargs="+", default=NOISES)
    parser.add_argument("--rounds", type=int, default=30)
    args = parser.parse_args()
    names = (f"`{each}`, `{noise}`" for each, noise in product(args.partitions, args.noises))
    table(["Method", *names, "Mean"], rows(args))


if __name__ == "__main__":
    main()
