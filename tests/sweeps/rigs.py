"""What the sweep tests share."""

import json
import tomllib

import tomli_w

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


def write_sweep(folder, text):
    file = folder / "sweep.toml"
    file.write_text(tomli_w.dumps(TINY | tomllib.loads(text)))
    return file


def records(out):
    return json.loads((out / "sweep.json").read_text())["cells"]


def snapshot(folder):
    return {file: file.is_file() and file.read_bytes() for file in folder.rglob("*")}
