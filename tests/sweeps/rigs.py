"""What the sweep tests share."""

import json
import tomllib

import tomli_w

import fedsift
from tests.support import metrics, model_bytes

TINY = {"dataset": "digits", "clients": 2, "samples": 60, "rounds": 1}

OWN_METHOD = """
import torch
import fedsift
from my_helper import SCALE

class Mine(fedsift.Method):
    class Options(fedsift.Options):
        table: str = "none"

    def loss(self, model, batch, state, moment):
        return SCALE * torch.nn.functional.cross_entropy(model(batch.inputs), batch.labels)
"""

SCALED = """
import math
import torch
import fedsift

class Scaled(fedsift.Method):
    class Options(fedsift.Options):
        scales: tuple[float, ...] = (1.0, 1.0)
        shift: float = 0.0

    def loss(self, model, batch, state, moment):
        logits = math.prod(self.options.scales) * model(batch.inputs)
        return torch.nn.functional.cross_entropy(logits, batch.labels)
"""


def write_sweep(folder, text):
    file = folder / "sweep.toml"
    file.write_text(tomli_w.dumps(TINY | tomllib.loads(text)))
    return file


def records(out):
    return json.loads((out / "sweep.json").read_text())["cells"]


def assert_as_plain_runs(desk):
    """Each cell in desk/out that did not fail equals one unbroken run, made here if absent."""
    cells = [record for record in records(desk / "out") if not record["error"]]
    for index, record in enumerate(cells):
        plain, run = desk / "plain" / str(index), desk / "out" / record["run"]
        if not plain.exists():
            scene = fedsift.build(**record["recipe"], out=desk / f"scene-{index}")
            fedsift.run(scene=scene, out=plain, **record["settings"])
        assert model_bytes(run) == model_bytes(plain)
        assert [line | {"seconds": 0} for line in metrics(run)] == [
            line | {"seconds": 0} for line in metrics(plain)
        ]
    return cells


def snapshot(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}
