"""The demo: every strategy on one small, noisy, skewed scene."""

import logging
import tempfile
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from fedsift.runs import run
from fedsift.scenes import build
from noisy_data.files import check_destination, staged_folder
from server_app.records import Summary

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

log = logging.getLogger("fedsift.demo")


def demo(out: str | Path | None = None, *, force: bool = False) -> dict[tuple[str, str], Summary]:
    """Return the results by (strategy, method). The scene and runs are kept only in `out`."""
    with ExitStack() as stack:
        if out is None:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fedsift-")))
        else:
            folder = Path(out).resolve()
            check_destination(folder, force=force, is_ours=_is_demo(folder), kind="demo")
            with staged_folder(folder):
                pass
        scene = build(
            "digits", out=folder / "scene", partition=SCENE["partition"], noise=SCENE["noise"]
        )
        log.info("Scene: digits over 10 clients, %s, %s.", *SCENE.values())
        results = {}
        for strategy, method in ROWS:
            log.info("Training with %s and %s.", strategy, method)
            results[strategy, method] = run(
                scene=scene,
                out=folder / f"{strategy}-{method}",
                strategy=strategy,
                method=method,
                **SETTINGS,
            )
        return results


def _is_demo(folder: Path) -> bool:
    ours = {"scene", *(f"{strategy}-{method}" for strategy, method in ROWS)}
    return (folder / "scene" / "scene.json").is_file() and {
        p.name for p in folder.iterdir()
    } <= ours
