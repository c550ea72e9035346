"""Four methods against cross-entropy, each near its own paper's setting, at MNIST's size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import nn

from benchmarks import cells

NORMED = "benchmarks.own_settings:normed_cnn"


def normed_cnn(shape: tuple[int, int, int], classes: int) -> nn.Module:
    """Stands in for the papers' deep networks, whose high learning rates need BatchNorm."""
    layers, channels = nn.Sequential(), shape[0]
    for width, kernel in (16, 5), (32, 3), (64, 3):
        convolution = nn.Conv2d(channels, width, kernel, 2, kernel // 2, bias=False)
        layers.extend([convolution, nn.BatchNorm2d(width), nn.ReLU()])
        channels = width
    return layers.extend([nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes)])


@dataclass(frozen=True)
class Setting:
    recipe: dict[str, Any]
    protocol: dict[str, Any]
    options: str = ""


SETTINGS = {
    "fedlsr": Setting(
        {"clients": 100, "noise": "global-sym=0.4"},
        {"rounds": 40, "fraction": 0.05, "local_epochs": 5, "batch_size": 60}
        | {"model": NORMED, "lr": 0.15, "weight_decay": 1e-4},
    ),
    "mae": Setting(
        {"samples": 4000, "clients": 1, "noise": "global-sym=0.4"},
        {"rounds": 80, "lr": 0.05, "weight_decay": 0},
    ),
    "m-dyr-h": Setting(
        {"samples": 4000, "clients": 1, "noise": "global-sym=0.45"},
        {"model": NORMED, "rounds": 80, "lr": 0.1, "lr_schedule": "step", "weight_decay": 1e-4},
    ),
    "feddiv": Setting(
        {"samples": 5000, "clients": 10, "noise": "share-sym=0.6,0.45,0.9"},
        {"rounds": 30, "fraction": 0.3, "local_epochs": 5, "batch_size": 10}
        | {"lr": 0.03, "momentum": 0.5, "weight_decay": 0},
        "eta=0",
    ),
}


def rows(work: Path, source: Path | None, methods: Sequence[str]) -> Iterator[list[str]]:
    for method in methods:
        setting = SETTINGS[method]
        scene = cells.scene(work, "mnist", source, partition="iid", **setting.recipe)
        runs = [
            cells.cell(work, scene, method=name, method_options=options, **setting.protocol)
            for name, options in ((method, setting.options), ("ce", ""))
        ]
        scores = (f"{100 * r.accuracy_last10:.1f} ({100 * r.accuracy_best:.1f})" for r in runs)
        yield [f"`{method}`", *scores]


def main() -> None:
    parser = cells.arguments(__doc__)
    parser.add_argument("--methods", nargs="+", choices=SETTINGS, default=list(SETTINGS))
    arguments = parser.parse_args()
    found = rows(arguments.work, arguments.source, arguments.methods)
    cells.table(["Method", "Last 10 (best), %", "`ce`"], found)


if __name__ == "__main__":
    main()
