"""A user's program. Run under an earlier release, it stores one folder of each kind."""

import inspect
import json
import shutil
import sys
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
SWEEP = 'dataset = "digits"\nclients = 2\nsamples = 60\nrounds = 1\nseed = [1, 2]\n'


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
        fedsift.run(out=name, rounds=4, batch_size=32, **settings)
        fedsift.resume(shutil.copytree(name, f"{name}-extended"), rounds=5)
    np.save("shares.npy", fedsift.load_model("pair").probabilities("patients.csv"))
    fedsift.audit("pair", "shard", out="review.csv")
    Path("sweep.toml").write_text(SWEEP)
    fedsift.sweep("sweep.toml", out="sweep", workers=1)
    fedsift.provision_init(host=host, clients="client-0,client-1", out="fed")
    for name in ("scene", "table-scene", "shard"):
        Path(f"{name}.json").write_text(fedsift.inspect(name).model_dump_json())
    Path("surface.json").write_text(json.dumps(list(surface())))
    Path("package").write_text(fedsift.__file__)


if __name__ == "__main__":
    store(sys.argv[1])
