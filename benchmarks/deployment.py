"""What a deployment costs: MNIST's CNN on real nodes, through the proxy, with TLS on loopback."""

import logging
import statistics
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import fedsift
from benchmarks import cells
from benchmarks.floor import Floor
from fed_protocol.messages import Client, ClientFacts
from fed_protocol.run_format import MODEL, read_metrics
from fed_protocol.settings import Settings
from noisy_data.datasets import load_dataset
from noisy_data.storage.scene import open_scene
from noisy_data.synthesis.build import Recipe, write_scene
from noisy_learning.training.devices import torch_threads
from server_app.runner.coordinator import next_round
from server_app.runner.launch import new_launch
from strategies.engine.loop import Availability
from tests.loopback import Loopback

BATCH, ROUNDS, TEST_SAMPLES = 128, 6, 100
FEW_STEPS = 3
MEMORY_SAMPLES, MEMORY_BATCH, MEMORY_STEPS = 20_000, 20, 20_000
MOST_GROWTH = 0.02
TRIP_SECONDS, BITS_A_SECOND = 0.020, 100e6
STRATEGIES = ("weighted-fedavg", "cycle", "chunked", "semi-centralized")
WATCHED = {
    "ServerApp": ("coordinator", "flwr-serverapp"),
    "SuperLink": ("coordinator", "flower-superlink"),
    "nginx": ("coordinator", "nginx"),
    "ClientApp": ("client-0", "flwr-clientapp"),
    "SuperNode": ("client-0", "flower-supernode"),
}

Row = tuple[str, str, str, str]


class Bench:
    def __init__(self, source: Path | None, scratch: Path) -> None:
        self._scratch = scratch
        # A small test set, so that a round's seconds are those of its training.
        data, rows = load_dataset("mnist", source), slice(TEST_SAMPLES)
        self._data = replace(
            data, test_inputs=data.test_inputs[rows], test_labels=data.test_labels[rows]
        )

    def scene(self, clients: int, samples: int | None = None) -> Path:
        folder = self.new_folder()
        write_scene(self._data, Recipe.parse(clients, samples=samples), folder)
        return folder

    def new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self._scratch))

    @contextmanager
    def deployed(self, scene: Path) -> Iterator[Loopback]:
        shards = {shard.manifest.name: shard.folder for shard in open_scene(scene).clients}
        options = {"allow_gradients": True, "min_chunk": 1, "device": "cpu"}
        with Loopback(self.new_folder(), shards, scene / "test", **options) as site:
            yield site

    def run(self, **settings: Any) -> tuple[Path, float]:
        """Return the run's folder and its median round, leaving out a first one that warms up."""
        out = self.new_folder()
        rounds = fedsift.run(out=out, **{"rounds": ROUNDS, "device": "cpu", **settings}).rounds
        lines = read_metrics(out, rounds)
        if absent := [line.absent for line in lines if line.absent]:
            raise RuntimeError(f"Clients were absent, so the timing is void: {absent[0]}")
        return out, statistics.median(line.seconds for line in lines[1:] or lines)


def verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def speed(bench: Bench) -> Iterator[Row]:
    scene = bench.scene(2)
    floor = Floor(scene)
    with torch_threads(1):
        pooled = statistics.median(floor.round_seconds() for _ in range(3)) / -(-60_000 // BATCH)
    with bench.deployed(scene) as site:
        step = bench.run(on=site.root, strategy="chunked")[1] / (60_000 // BATCH)
    yield "Pooled step, a bare PyTorch loop", f"{1e3 * pooled:.1f} ms", "", ""
    figure = f"{1e3 * step:.1f} ms, {step / pooled:.2f} x pooled"
    yield "Chunked step, stream", figure, "at most 3 x", verdict(step <= 3 * pooled)
    with bench.deployed(bench.scene(2, samples=FEW_STEPS * BATCH)) as site:
        slow = bench.run(on=site.root, strategy="chunked", grid="flower", rounds=1)[1] / FEW_STEPS
        overhead = bench.run(on=site.root, strategy="fedavg", rounds=20)[1]
    figure = f"{slow:.1f} s, {slow / step:,.0f} x the stream's"
    yield "Chunked step, flower", figure, "at least 200 x", verdict(slow >= 200 * step)
    title = f"FedAvg round on {FEW_STEPS * BATCH} samples, training included"
    yield title, f"{overhead:.3f} s", "under 0.5 s", verdict(overhead < 0.5)


class _AfterEachRound(logging.Handler):
    def __init__(self, action: Callable[[], None]) -> None:
        super().__init__()
        self._action = action

    def emit(self, record: logging.LogRecord) -> None:
        if record.getMessage().startswith("Round "):
            self._action()


def memory(bench: Bench) -> Iterator[Row]:
    rounds = MEMORY_STEPS // (MEMORY_SAMPLES // MEMORY_BATCH)
    sizes: dict[str, list[float]] = {name: [] for name in WATCHED}

    def measure() -> None:
        for name, place in WATCHED.items():
            if len(sizes[name]) <= rounds:
                sizes[name].append(sum(p.memory_info().rss for p in site.processes(*place)) / 1e6)

    log, handler = logging.getLogger("fedsift"), _AfterEachRound(measure)
    with bench.deployed(bench.scene(2, samples=MEMORY_SAMPLES)) as site:
        log.setLevel(logging.INFO)
        log.addHandler(handler)
        try:  # one round before the first reading, and one after the last
            bench.run(on=site.root, strategy="chunked", batch_size=MEMORY_BATCH, rounds=rounds + 2)
        finally:
            log.removeHandler(handler)
    for name, (first, *_, last) in sizes.items():
        is_flat = 0 < last <= (1 + MOST_GROWTH) * first
        figure, target = f"{first:.1f} to {last:.1f} MB", f"within {MOST_GROWTH:.0%}"
        yield f"{name}'s memory over {MEMORY_STEPS:,} steps", figure, target, verdict(is_flat)


def ten_nodes(bench: Bench) -> Iterator[Row]:
    scene, settings = bench.scene(10, samples=50 * BATCH), {"strategy": "chunked", "rounds": 3}
    with bench.deployed(scene) as site:
        out, seconds = bench.run(on=site.root, **settings)
    local = bench.run(scene=scene, workers=1, **settings)[0]
    is_same = (out / MODEL).read_bytes() == (local / MODEL).read_bytes()
    figure = f"{1e3 * seconds / 50:.1f} ms a step"
    yield "Ten nodes, chunked", figure, "the local grid's weights", verdict(is_same)


def links(bench: Bench) -> Iterator[tuple[object, ...]]:
    """Worked out from the figures that a run prints, not measured."""
    scene = open_scene(bench.scene(10))
    rules = {"allows_gradients": True, "min_chunk": 1}
    clients = [
        Client(node, ClientFacts(**shard.manifest.model_dump(), **rules))
        for node, shard in enumerate(scene.clients)
    ]
    for model in ("cnn", "resnet18"):
        for strategy in STRATEGIES:
            values = {"scene": scene.folder, "out": bench.new_folder(), "strategy": strategy}
            launch = new_launch(Settings.parse(values | {"model": model}), "local")
            cost = next_round(launch.plan, None, Availability(clients, {}), launch.checkpoint)
            waiting, sending = cost.trips * TRIP_SECONDS, 8 * cost.bytes / BITS_A_SECOND
            figures = f"{cost.bytes / 1e6:,.1f}", f"{waiting:,.2f}", f"{sending:,.1f}"
            yield model, strategy, cost.steps, cost.trips, *figures


def main() -> None:
    parts = {"speed": speed, "memory": memory, "ten-nodes": ten_nodes}
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, help="MNIST's files, instead of a download")
    parser.add_argument("--only", choices=[*parts, "links"], help="run just this part")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(prefix="fedsift-") as scratch:
        bench = Bench(options.source, Path(scratch))
        if chosen := [part for name, part in parts.items() if options.only in (None, name)]:
            rows = (row for part in chosen for row in part(bench))
            cells.table(["What", "Measured", "Target", ""], rows)
        if options.only in (None, "links"):
            print()
            headings = ["Model", "Strategy", "Steps", "Round trips", "MB"]
            cells.table([*headings, "Waiting, s", "Sending, s"], links(bench))


if __name__ == "__main__":
    main()
