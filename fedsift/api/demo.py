"""The demo: every strategy on one small, noisy, skewed scene."""

import itertools
import logging
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from fed_protocol.run_format import Summary
from fedsift.api.runs import run
from fedsift.api.scenes import build
from fedsift.reports.page import check_report, files_folder, report
from noisy_data.destination import Destination

SCENE = {"partition": "noniid-#label=3", "noise": "local-asym=0.3,0.5"}
SETTINGS: dict[str, Any] = {"rounds": 20, "batch_size": 32, "lr": 0.02, "workers": 1}
ROWS = [
    ("fedavg", "ce"),
    ("weighted-fedavg", "ce"),
    ("cycle", "ce"),
    ("semi-centralized", "ce"),
    ("chunked", "ce"),
    ("chunked", "gce"),
    ("chunked", "sift"),
]
RUNS, REPORT = Path("runs"), "report.html"

log = logging.getLogger("fedsift.demo")


class Results(dict[tuple[str, str], Summary]):
    """Each run's results, by (strategy, method)."""

    report: Path


def demo(out: str | Path | None = None, *, force: bool = False) -> Results:
    """Train several strategies and methods on skewed, noisy digits, and write a report.

    Nothing is downloaded.

    Args:
        out: The folder for the scene, the runs and the report. By default a new one in `runs/`.
        force: Replace an earlier demo at `out`.

    Returns:
        Each run's summary by (strategy, method), with the report's path as `report`.

    Example:
        >>> results = fedsift.demo("demo")
        >>> summary = results["chunked", "sift"]
        >>> results.report.name
        'report.html'
    """
    if out is None:
        folder = _new_folder()
    else:
        runs = (f"{strategy}-{method}" for strategy, method in ROWS)
        ours = ["scene", REPORT, files_folder(Path(REPORT)).name, *runs]
        destination = Destination(Path(out), "demo", "scene/scene.json", ours, force)
        folder = destination.path
        check_report(folder / REPORT, force)
        with destination.staged():
            pass  # leaves the folder empty
    scene = build(
        "digits", out=folder / "scene", partition=SCENE["partition"], noise=SCENE["noise"]
    )
    log.info("Scene: digits over 10 clients, %s, %s.", *SCENE.values())
    results = Results()
    for strategy, method in ROWS:
        log.info("Training with %s and %s.", strategy, method)
        results[strategy, method] = run(
            scene=scene,
            out=folder / f"{strategy}-{method}",
            strategy=strategy,
            method=method,
            **SETTINGS,
        )
    log.info("Writing the report.")
    results.report = report(folder, out=folder / REPORT, title="fedsift demo")
    return results


def _new_folder() -> Path:
    """runs/demo, runs/demo-2 and so on; a temporary folder if this one cannot be written to."""
    with suppress(OSError):
        RUNS.mkdir(exist_ok=True)
        for number in itertools.count(1):
            folder = RUNS.resolve() / ("demo" if number == 1 else f"demo-{number}")
            with suppress(FileExistsError):
                folder.mkdir()
                return folder
    return Path(tempfile.mkdtemp(prefix="fedsift-demo-"))
