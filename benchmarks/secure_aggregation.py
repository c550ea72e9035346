"""What masking adds to a FedAvg round, in time and in bytes."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey

import fedsift
from benchmarks import cells
from fed_protocol.run_format import read_metrics
from fed_protocol.secure_aggregation.fixed_point import to_words
from fed_protocol.secure_aggregation.keys import PeerKey
from fed_protocol.secure_aggregation.masks import Member

TURNS, ROUNDS = 3, 3
RESNET18_NUMBERS = 11_183_562  # parameters and buffers, for ten classes


def rounds(scene: Path, turns: int, **settings: Any) -> list[str]:
    """Plain and masked runs take turns. The first round of each, which loads, does not count."""
    seconds: dict[bool, list[float]] = {False: [], True: []}
    size = {}
    for masked in (False, True) * turns:
        with tempfile.TemporaryDirectory() as work:
            out = Path(work, "run")
            fedsift.run(
                scene=scene,
                out=out,
                rounds=ROUNDS,
                workers=1,
                secure_aggregation=masked,
                **settings,
            )
            lines = read_metrics(out, ROUNDS)[1:]
        seconds[masked] += [line.seconds for line in lines]
        size[masked] = lines[-1].bytes
    plain, masked_time = (statistics.median(seconds[masked]) for masked in (False, True))
    return [f"{plain:.2f} s", f"{masked_time / plain:.2f}", f"{size[True] / size[False]:.2f}"]


def masking_seconds(numbers: int, clients: int) -> float:
    """One client's work on one update."""
    keys = [X25519PrivateKey.generate() for _ in range(clients)]
    group = [PeerKey.of(str(n), key, "0", None) for n, key in enumerate(keys)]
    update, times = np.random.default_rng(1).standard_normal(numbers, np.float32), []
    for _ in range(TURNS):
        start = time.perf_counter()
        Member(keys[0], group, b"").mask(to_words([(update, 1.0)], clients), bytes(32))
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def rows(work: Path, source: Path | None) -> Iterator[list[str]]:
    for clients in (10, 100):
        scene = cells.scene(work, "mnist", source, clients=clients)
        yield [f"MNIST, the CNN, {clients} clients", *rounds(scene, TURNS)]
    scene = cells.scene(work, "digits", None, clients=10, samples=1280)
    yield ["Digits, ResNet-18, 10 clients of one batch", *rounds(scene, 1, model="resnet18")]


def main() -> None:
    arguments = cells.arguments(__doc__).parse_args()
    headings = ["Round", "Plain", "Masked time (target 1.10)", "Masked bytes (target 2)"]
    cells.table(headings, rows(arguments.work, arguments.source))
    print()
    cells.table(
        ["Clients", "One client's masking of a ResNet-18 update"],
        ([n, f"{masking_seconds(RESNET18_NUMBERS, n):.2f} s"] for n in (10, 100)),
    )


if __name__ == "__main__":
    main()
