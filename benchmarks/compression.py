"""The bytes and the accuracy of each --compress, on MNIST."""

from collections.abc import Iterator
from pathlib import Path

from benchmarks import cells

KINDS = ("none", "fp16", "int8", "low-rank")
ROUNDS = {"weighted-fedavg": 10, "chunked": 4}


def rows(work: Path, scene: Path) -> Iterator[list[str]]:
    for strategy, rounds in ROUNDS.items():
        results = (
            cells.cell(work, scene, strategy=strategy, rounds=rounds, compress=kind)
            for kind in KINDS
        )
        plain = None
        for kind, summary in zip(KINDS, results, strict=True):
            plain = plain or summary
            fewer = plain.bytes / summary.bytes
            yield [f"`{strategy}`", f"`{kind}`", f"{fewer:.1f}", f"{summary.accuracy:.2%}"]


def main() -> None:
    arguments = cells.arguments(__doc__).parse_args()
    scene = cells.scene(arguments.work, "mnist", arguments.source, partition="noniid-labeldir=0.5")
    headings = ["Strategy", "`--compress`", "Times fewer bytes", "Accuracy"]
    cells.table(headings, rows(arguments.work, scene))


if __name__ == "__main__":
    main()
