"""`sift` on MNIST's noisy scenes, beside `ce` with the same rate, schedule and averaging."""

from argparse import Namespace
from collections.abc import Iterator
from itertools import product
from statistics import mean

import fedsift
from benchmarks.cells import arguments, cell, run_folder, scene, table
from fed_protocol.run_format import RunConfig

PARTITIONS = ["iid", "noniid-quantity=0.1", "noniid-labeldir=0.1", "noniid-#label=3"]
NOISES = ["global-sym=0.4", "global-asym=0.4", "local-sym=0.3,0.5", "local-asym=0.3,0.5"]
SHARED_WITH_CONTROL = ("lr", "lr-schedule", "weight-averaging")


def rows(args: Namespace) -> Iterator[list[str]]:
    protocol = {"strategy": args.strategy, "rounds": args.rounds, "seed": args.seed}
    for partition, noise in product(args.partitions, args.noises):
        recipe = {"partition": partition, "noise": noise, "seed": args.seed}
        noisy = scene(args.work, "mnist", args.source, **recipe)
        sift = cell(args.work, noisy, method="sift", **protocol)
        used = RunConfig.read(run_folder(args.work, noisy, method="sift", **protocol)).settings
        control = cell(args.work, noisy, **protocol, **{k: used[k] for k in SHARED_WITH_CONTROL})
        error = mean(
            abs(sift.noise_rates[client.name] - (client.flipped or 0) / client.size)
            for client in fedsift.inspect(noisy).clients
        )
        scores = [f"{run.accuracy:.2%}" for run in (control, sift)]
        yield [f"`{partition}`", f"`{noise}`", *scores, f"{error:.3f}"]


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--partitions", nargs="+", default=PARTITIONS)
    parser.add_argument("--noises", nargs="+", default=NOISES)
    parser.add_argument("--strategy", default="chunked")
    parser.add_argument("--rounds", type=int, default=10)
    parser.add_argument("--seed", type=int, default=2)
    headings = ["Partition", "Noise", "`ce`, same schedule", "`sift`", "Error in noise rates"]
    table(headings, rows(parser.parse_args()))


if __name__ == "__main__":
    main()
