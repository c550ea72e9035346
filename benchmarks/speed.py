"""Speed and memory as ratios: MNIST, the paper's CNN, 10 clients, batch 128.

Run it on a quiet Linux machine. Both sides of each ratio are measured here, in turns.
"""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from statistics import median
from typing import Any

import psutil
import torch

import fedsift
from benchmarks import augmentation, clothing1m_memory, method_cost
from benchmarks.baseline import baseline_round_seconds
from benchmarks.cells import arguments, table
from benchmarks.floor import Floor
from fed_protocol.run_format import read_metrics

TURNS = 3
Row = tuple[str, str, str, str]


@contextmanager
def on_cores(count: int) -> Iterator[None]:
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:count])
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def timed_run(scene: Path, rounds: int, **settings: Any) -> tuple[list[float], float]:
    """Return each round's seconds, and those spent outside the rounds."""
    out, start = scene.with_name("run"), time.perf_counter()
    fedsift.run(scene=scene, out=out, force=True, rounds=rounds, device="cpu", **settings)
    seconds = [line.seconds for line in read_metrics(out, rounds)]
    return seconds, time.perf_counter() - start - sum(seconds)


def ratio_row(work: str, above: list[float], below: list[float], target: str) -> Row:
    ratio = median(a / b for a, b in zip(above, below, strict=True))
    return work, f"{median(above):.2f} s / {median(below):.2f} s", f"{ratio:.2f}", target


def local_grid(scene: Path, source: Path | None) -> Iterator[Row]:
    floor = Floor(scene)
    bare, one, chunked, two, twins, starts = [], [], [], [], [], []
    floor.round_seconds()
    for _ in range(TURNS):
        with on_cores(1):
            chunked += timed_run(scene, 1, workers=1, strategy="chunked")[0]
            bare.append(floor.round_seconds())
            one += timed_run(scene, 1, workers=1)[0]
        with on_cores(2):
            seconds, start = timed_run(scene, 2, workers=2)
            twins.append(floor.two_at_once_seconds() / 2)
        two.append(seconds[-1])
        starts.append(start)
    yield ratio_row("FedAvg round on one core, over the floor", one, bare, "at most 1.15")
    yield ratio_row("Chunked round on one core, over the floor", chunked, bare, "at most 1.5")
    yield ratio_row("FedAvg round on one core, over two cores", one, two, "at least 1.6")
    yield ratio_row("The floor on one core, over two floors on two", bare, twins, "")
    yield "Starting two workers", f"{median(starts):.1f} s", "", ""


def flwr_run(scene: Path, source: Path | None) -> Iterator[Row]:
    with on_cores(2):
        ours, start = timed_run(scene, TURNS + 1, on="simulation", grid="flower", workers=2)
        stock = baseline_round_seconds(scene, scene.parent, TURNS + 1, cores=2)
    yield ratio_row("Under `flwr run`: the baseline over ours", stock[1:], ours[1:], "at least 2.5")
    yield "Starting and ending `flwr run`", f"{start:.0f} s", "", ""


def _memory_and_seconds(scene: Path) -> tuple[int, float]:
    fedsift.run  # noqa: B018  (imports everything, so that this counts as idle)
    idle = psutil.Process().memory_info().rss
    seconds, _ = timed_run(scene, 2, workers=1)
    peak = next(line for line in Path("/proc/self/status").read_text().split("\n") if "HWM" in line)
    return int(peak.split()[1]) * 1024 - idle, seconds[-1]


def many_clients(scene: Path, source: Path | None) -> Iterator[Row]:
    measured = {}
    for clients in (10, 100, 1000):
        many = fedsift.build("mnist", source=source, clients=clients, out=f"{scene}-{clients}")
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            measured[clients] = pool.apply(_memory_and_seconds, [many])
    base_memory, base_seconds = measured.pop(10)
    for clients, (memory, seconds) in measured.items():
        figures = f"{memory / 1e6:.0f} MB / {base_memory / 1e6:.0f} MB"
        work = f"{clients:,} clients over 10"
        yield (
            f"Peak memory above idle, {work}",
            figures,
            f"{memory / base_memory:.2f}",
            "at most 1.5",
        )
        yield ratio_row(f"Round, {work}", [seconds], [base_seconds], f"at most {clients // 10}")


def methods(scene: Path, source: Path | None) -> Iterator[Row]:
    for method, ratio in method_cost.measure(scene, scene.parent).items():
        yield f"`{method}` over `ce`", "", f"{ratio:.2f}", "at most 1.1"


def cifar_augmentation(scene: Path, source: Path | None) -> Iterator[Row]:
    work = "CIFAR augmentation: torchvision's time over ours"
    yield work, "", f"{augmentation.measure():.1f}", "at least 5"


def clothing1m(scene: Path, source: Path | None) -> Iterator[Row]:
    work = "Peak memory of a Clothing1M build from 1M lines"
    yield work, f"{clothing1m_memory.measure() / 1e6:.0f} MB", "", "under 1,000 MB"


PARTS = {
    part.__name__: part
    for part in (local_grid, flwr_run, many_clients, methods, cifar_augmentation, clothing1m)
}


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=list(PARTS))
    args = parser.parse_args()
    torch.set_num_threads(1)
    args.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.work.resolve()) as work:
        start = time.perf_counter()
        scene = fedsift.build("mnist", source=args.source, out=Path(work, "scene"))
        print(f"Building the scene took {time.perf_counter() - start:.1f} s.\n")
        rows = (row for name in args.only for row in PARTS[name](scene, args.source))
        table(["Work", "Measured", "Ratio", "Target"], rows)


if __name__ == "__main__":
    main()
