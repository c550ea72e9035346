"""A user's program. Run under an earlier release, it stores one folder of each kind."""

import inspect
import json
import os
import shutil
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import typer.main

import fedsift
from fedsift.cli import app

RUNS = {
    "steps": {"scene": "scene", "strategy": "chunked", "method": "sift"},
    "rounds": {"scene": "scene", "method": "feddiv", "model": "mlp"},
    "pair": {"scene": "table-scene", "method": "coteaching"},
}
STRATEGIES = [
    *("weighted-fedavg", "fedavg", "cycle", "chunked", "semi-centralized"),
    *("fedprox", "fedadam", "fedmedian", "fedtrimmedavg", "krum"),
]
METHODS = [
    *("mixup", "sce", "gce", "mae", "m-dyr-h", "m-dyr-s", "dm-dyr-sh", "coteaching"),
    *("fedlsr", "feddiv", "fednoro", "fedcorr", "logit-adjust", "sift"),
]
# So that the mechanisms are at work in so short a run.
OPTIONS = {
    "feddiv": "coverage=0",
    "fednoro": "min-gap=0",
    "fedcorr": "sorting=0.5,clean-only=0.25,min-gap=0,confidence=0.2",
}
TINY = {"scene": "tiny-scene", "model": "mlp", "rounds": 4, "batch_size": 40, "workers": 1}
ADAM = {"optimizer": "adam", "lr": 0.004}
NORMED = {"model": "user_code:normed", "norm": "batch"}
FROZEN = {"model": "user_code:half_frozen"}
AVERAGED = {"weight_averaging": 0.9, "lr_schedule": "cosine"}
STOPPABLE = {"method": "user_code:Stoppable"}

# Trained from the start by both versions. Each entry goes on top of TINY.
SEEDED = {
    **{name: {"strategy": name, **NORMED} for name in STRATEGIES},
    **{
        name: {"method": name, "method_options": OPTIONS.get(name, ""), "local_epochs": 2, **ADAM}
        for name in METHODS
    },
    **{
        f"chunked-{name}": {"strategy": "chunked", "method": name, **ADAM}
        for name in ("m-dyr-h", "coteaching", "fedlsr", "sift")
    },
    "semi-centralized-sift": {"strategy": "semi-centralized", "method": "sift", **ADAM},
    "fedprox-gce": {"strategy": "fedprox", "strategy_options": "proximal-mu=1", "method": "gce"},
    "sampled": {"fraction": 0.5, "model": "cnn", "augment": "crop-flip", **AVERAGED},
    "chunked-averaged": {"strategy": "chunked", "model": "user_code:normed", **AVERAGED},
    "table": {"scene": "table-scene"},
    "frozen": {**FROZEN, **STOPPABLE},
    "chunked-frozen": {"strategy": "chunked", **FROZEN, **STOPPABLE},
    "semi-centralized-frozen": {"strategy": "semi-centralized", **FROZEN, **STOPPABLE},
    "own-strategy": {"strategy": "user_code:ServerMomentum", **STOPPABLE},
    "own-strategy-frozen": {"strategy": "user_code:ServerMomentum", **FROZEN, **STOPPABLE},
}
# The release also leaves each of these broken off in round 3.
STOPPED = [name for name, settings in SEEDED.items() if STOPPABLE.items() <= settings.items()]

SWEEP = """
dataset = "digits"
clients = 2
samples = 60
model = "mlp"
rounds = 3

[[grid]]
method = ["ce", "user_code:Stoppable"]

[[grid]]
strategy = "chunked"
method = "sift"
"""


def surface():
    """Each public name, parameter, attribute, command and flag, as a line of text."""
    for name in fedsift.__all__:
        yield from _python_surface(name, getattr(fedsift, name))
    yield from _command_surface("fedsift", typer.main.get_command(app))


def _python_surface(name, value):
    yield name
    if inspect.isfunction(value):
        for place, each in enumerate(inspect.signature(value).parameters.values()):
            yield f"{name}({each.name})"
            if each.kind is each.POSITIONAL_OR_KEYWORD:
                yield f"{name}({each.name} at {place})"
            if each.default is not each.empty:
                yield f"{name}({each.name}={each.default!r})"
    elif inspect.isclass(value):
        own = vars(value)
        for member in {*own, *inspect.get_annotations(value)}:
            if not member.startswith(("_", "model_")):
                yield from _python_surface(f"{name}.{member}", own.get(member))


def _command_surface(name, command):
    yield from (f"{name} {flag}" for each in command.params for flag in each.opts)
    for word, below in getattr(command, "commands", {}).items():
        yield from _command_surface(f"{name} {word}", below)


def store(host):
    """Work in the current folder, which holds patients.csv."""
    skew = {"partition": "noniid-labeldir=0.5", "noise": "global-sym=0.2"}
    fedsift.build("digits", clients=2, samples=400, holdout=0.1, out="scene", **skew)
    table = {"label_column": "outcome", "id_column": "id"}
    fedsift.build("patients.csv", partition="column=site", out="table-scene", **table)
    fedsift.import_data("patients.csv", holdout=0.2, ignore=["site"], out="shard", **table)
    for name, settings in RUNS.items():
        fedsift.run(out=name, rounds=4, batch_size=32, workers=1, **settings)
        fedsift.resume(shutil.copytree(name, f"{name}-extended"), rounds=5)
    np.save("shares.npy", fedsift.load_model("pair").probabilities("patients.csv"))
    fedsift.audit("pair", "shard", out="review.csv")
    noise = "share-sym=0.67,0.4,0.5"
    sizes = "noniid-labeldir=5"
    fedsift.build("digits", clients=3, samples=240, partition=sizes, noise=noise, out="tiny-scene")
    for name, settings in SEEDED.items():
        fedsift.run(out=f"seeded/{name}", **TINY | settings)
    os.environ["STOP_IN_ROUND"] = "3"
    for name in STOPPED:
        with suppress(fedsift.RunError):
            fedsift.run(out=f"stopped/{name}", **TINY | SEEDED[name])
    Path("sweep.toml").write_text(SWEEP)
    with suppress(fedsift.RunError):
        fedsift.sweep("sweep.toml", out="sweep", workers=1)
    fedsift.provision_init(host=host, clients="client-0,client-1", out="fed")
    for name in ("scene", "table-scene", "shard"):
        Path(f"{name}.json").write_text(fedsift.inspect(name).model_dump_json())
    Path("surface.json").write_text(json.dumps(list(surface())))
    Path("package").write_text(fedsift.__file__)


if __name__ == "__main__":
    store(sys.argv[1])
