"""The training time, over cross-entropy's, of each method that needs no extra forward pass."""

import statistics
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks import cells
from fed_protocol.settings import Settings
from noisy_learning.data.samples import Samples
from noisy_learning.methods.base import Progress
from noisy_learning.training.devices import torch_threads
from noisy_learning.training.learner import Learner, Visit
from server_app.runner.preflight import make_plan

TARGET = 1.1
SINGLE_PASS = ("mixup", "sce", "gce", "mae", "logit-adjust")
BATCH = 128
SECONDS = 35.0


def measure(scene: Path, work: Path) -> dict[str, float]:
    """Time one client's local epoch on the MNIST `scene`, hooks included, method after method.

    Each result is the median of the ratios within a turn, so a drift in speed cancels out.
    """
    with torch_threads(1):
        epochs = {name: _epoch(scene, work, name) for name in ("ce", *SINGLE_PASS)}
        epochs["ce"]()  # the first call sets up torch's kernels
        names, turns = list(epochs), list[dict[str, float]]()
        deadline = time.perf_counter() + SECONDS
        while time.perf_counter() < deadline:
            turns.append({name: epochs[name]() for name in names})
            names.append(names.pop(0))
    return {name: statistics.median(t[name] / t["ce"] for t in turns) for name in SINGLE_PASS}


def _epoch(scene: Path, work: Path, method_name: str) -> Callable[[], float]:
    given = {"scene": scene, "out": work, "method": method_name, "model": "cnn", "device": "cpu"}
    plan = make_plan(Settings.parse(given))
    job, network, shard = plan.job, plan.network, plan.scene.clients[0]
    learner = Learner(job.method(), lambda: network, job.update().optimizer, job.settings.seed)
    samples = Samples(shard, job.task, job.augmentation(), network.device)
    visit = Visit(shard.manifest.name, samples, network.weights(), {}, {}, Progress(1, 1))

    def seconds() -> float:
        start = time.perf_counter()
        learner.train(visit, 1, BATCH)
        return time.perf_counter() - start

    return seconds


def main() -> None:
    arguments = cells.arguments(__doc__).parse_args()
    scene = cells.scene(arguments.work, "mnist", arguments.source, noise="global-sym=0.4")
    ratios = measure(scene, arguments.work)
    cells.table(
        ["Method", f"Time over CE's (target {TARGET})"],
        ([f"`{name}`", f"{ratio:.2f}"] for name, ratio in ratios.items()),
    )


if __name__ == "__main__":
    main()
