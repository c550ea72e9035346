"""What the benchmarks share: scenes built once, and runs that are kept as they finish."""

import re
from argparse import ArgumentParser
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import fedsift
from fed_protocol.run_format import RunConfig, Summary


def arguments(description: str | None) -> ArgumentParser:
    parser = ArgumentParser(description=description)
    parser.add_argument("--source", type=Path, help="the data set's files, instead of a download")
    parser.add_argument(
        "--work",
        type=Path,
        default=Path("runs", "benchmarks"),
        help="where scenes and finished runs are kept; empty it after changing the code",
    )
    return parser


def scene(work: Path, dataset: str, source: Path | None, **recipe: Any) -> Path:
    folder = work / "scenes" / _name(dataset, recipe)
    return (
        folder if folder.exists() else fedsift.build(dataset, source=source, out=folder, **recipe)
    )


def run_folder(work: Path, scene: Path, **settings: Any) -> Path:
    return work / "runs" / scene.name / _name("run", settings)


def cell(work: Path, scene: Path, **settings: Any) -> Summary:
    """Return a run's results. A finished run is read back, and a broken one is resumed."""
    out = run_folder(work, scene, **settings)
    if (out / Summary.FILE).exists():
        return Summary.read(out)
    if (out / RunConfig.FILE).exists():
        return fedsift.resume(out)
    return fedsift.run(scene=scene, out=out, **{"workers": 1, **settings})


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known."""
    print(f"| {' | '.join(headings)} |\n{'|---' * len(headings)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(map(str, row))} |", flush=True)


def _name(first: str, values: dict[str, Any]) -> str:
    words = [first, *(f"{key}={value}" for key, value in sorted(values.items()))]
    return re.sub(r"[^\w=.,+-]", "", "+".join(words))
