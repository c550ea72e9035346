"""What the server's and a deployed client's run folders have in common."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Any, ClassVar

from noisy_data.dataset import Task
from noisy_data.manifest import Manifest

METRICS, MODEL = "metrics.jsonl", "model.safetensors"
CHECKPOINT, LOCK = Path("checkpoint", "server.safetensors"), Path("checkpoint", "lock")
CLIENT_STATES = Path("checkpoint", "clients")
AT_A_CLIENT = "client"  # the `on` of a client's own copy
LIBRARIES = ("fedsift", "flwr", "torch", "torchvision", "numpy", "scikit-learn", "ray")


class RunConfig(Manifest):
    FILE: ClassVar[str] = "config.json"
    KIND: ClassVar[str] = "run"

    run_id: str
    settings: dict[str, Any]
    horizon: int  # the rounds first planned, over which schedules run
    stepwise: bool = False
    on: str
    task: Task
    scene_checksum: str  # in a deployment, of the one shard that this party has, if any
    versions: dict[str, str]
    sizes: dict[str, int] = {}  # of every client that a deployed run has met


def is_run(folder: Path) -> bool:
    return (folder / RunConfig.FILE).is_file() and (folder / CHECKPOINT).is_file()


def library_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for library in LIBRARIES:
        try:
            versions[library] = metadata.version(library)
        except metadata.PackageNotFoundError:
            versions[library] = "not installed"
    return versions
