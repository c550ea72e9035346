"""Running the baseline app through `flwr run`."""

import shutil
import struct
from itertools import pairwise
from pathlib import Path

import numpy as np
import tomli_w

from fedsift.simulation.launcher import flwr_run
from fedsift.simulation.superlink import simulation_superlink
from noisy_data.storage.scene import open_scene


def baseline_round_seconds(scene: Path, work: Path, rounds: int, cores: int) -> list[float]:
    app = work / "baseline"
    app.mkdir()
    _write_idx(scene, work / "MNIST" / "raw")
    shutil.copy(Path(__file__).with_name("stock_app.py"), app)
    table = {
        "publisher": "fedsift",
        "components": {"serverapp": "stock_app:server", "clientapp": "stock_app:client"},
        "config": {"root": str(work), "rounds": rounds},
    }
    project = {"name": "baseline", "version": "0.0.0", "description": "", "license": "Apache-2.0"}
    content = {"project": project, "tool": {"flwr": {"app": table}}}
    (app / "pyproject.toml").write_text(tomli_w.dumps(content))
    # One client a core, as for ours. Flower's default of two cores a client is slower.
    nodes = f"num-supernodes=10 client-resources-num-cpus=1 init-args-num-cpus={cores}"
    with simulation_superlink(work / "home") as superlink:
        flwr_run(superlink, app, "", nodes)
    return [b - a for a, b in pairwise(map(float, (work / "times").read_text().split()))]


def _write_idx(scene: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    opened = open_scene(scene)
    for split, shards in (("train", opened.clients), ("t10k", [opened.test])):
        images = np.concatenate([shard.inputs[..., 0] for shard in shards])
        labels = np.concatenate([shard.labels for shard in shards]).astype(np.uint8)
        for kind, array in (("images", images), ("labels", labels)):
            header = struct.pack(f">2xBB{array.ndim}I", 8, array.ndim, *array.shape)
            path = folder / f"{split}-{kind}-idx{array.ndim}-ubyte"
            path.write_bytes(header + array.tobytes())
