"""Every method on a scene so small that cross-entropy memorises its wrong labels."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import cells
from fedsift_base.errors import unknown
from noisy_learning.methods import METHODS

RECIPE = {"samples": 6000, "clients": 4, "partition": "iid", "noise": "global-sym=0.4"}
# Chosen with `ce` alone. Every method then runs once, with its defaults.
PROTOCOL = {
    "strategy": "weighted-fedavg",
    "model": "mlp",
    "rounds": 20,
    "local_epochs": 3,
    "lr": 0.03,
}


def rows(work: Path, scene: Path, methods: Sequence[str]) -> Iterator[list[str]]:
    for method in methods:
        run = cells.cell(work, scene, method=method, **PROTOCOL)
        yield [f"`{method}`", f"{100 * run.accuracy_last10:.1f}", f"{100 * run.accuracy_best:.1f}"]


def main() -> None:
    parser = cells.arguments(__doc__)
    parser.add_argument("--methods", default=",".join(METHODS), help="names, between commas")
    arguments = parser.parse_args()
    methods = arguments.methods.split(",")
    for method in methods:
        if method not in METHODS:
            parser.error(str(unknown("method", method, METHODS)))
    scene = cells.scene(arguments.work, "mnist", arguments.source, **RECIPE)
    cells.table(["Method", "Last 10 (%)", "Best (%)"], rows(arguments.work, scene, methods))


if __name__ == "__main__":
    main()
