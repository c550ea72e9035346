"""The commands of the pages that are no walk-through, each on the files that it speaks of.

To be quick and stay offline, MNIST becomes digits, the backbone is a tiny one, a run has one round,
and a sweep is a dry run.
"""

import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import fedsift
from tests.conftest import ROOT
from tests.noisy_data.importing.sources import write_xlsx
from tests.pages import enter
from tests.support import patients, write_csv
from tests.tiny_backbones import write_timm_model

WALKED_THROUGH = {"running", "reports", "extending", "own-data", "deployment", "fine-tuning"}
COMMAND = re.compile(r"(?:^ *|\| `)(fedsift [a-z]+ [^`\n]*--[^`\n]+)", re.MULTILINE)
STAND_INS = {"mnist": "digits", "SCENE": "scene", "auto": "vit"}
ADDED = {"run": ["--rounds", "1"], "sweep": ["--dry-run"]}


def documented():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]:
        for line in [] if page.stem in WALKED_THROUGH else COMMAND.findall(page.read_text()):
            # A # starts a comment only after a space, as in a shell.
            words = shlex.split(line.partition(" #")[0])
            # The deployment page's test runs those that need the step before.
            if "--on" not in words and words[2] not in ("request", "approve"):
                yield pytest.param(words, id=f"{page.stem}: {' '.join(words[1:4])}")


def with_header(rows):
    return [list(rows[0]), *(list(row.values()) for row in rows)]


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    images = np.random.default_rng(1).integers(256, size=(60, 8, 8), dtype=np.uint8)
    rows = [{"file": f"{n}.png", "label": ("ill", "well")[n % 2]} for n in range(len(images))]
    for number, row in enumerate(rows):
        for part in ("scans", "held-back")[: 1 + (number < 10)]:
            (folder / part / row["label"]).mkdir(parents=True, exist_ok=True)
            Image.fromarray(images[number]).save(folder / part / row["label"] / row["file"])
    write_xlsx(folder / "labels.xlsx", with_header(rows))
    write_xlsx(folder / "patients.xlsx", with_header(patients(90)))
    write_csv(folder / "patients.csv", patients(90))
    write_csv(folder / "tickets.csv", [{"body": f"see {r['file']}", **r} for r in rows])
    (folder / "export.json").write_text(json.dumps(rows))
    np.savez(folder / "data.npz", x=images, y=[row["label"] for row in rows])
    fedsift.import_data(folder / "scans", out=folder / "shard")
    shutil.copytree(folder / "shard", folder / "shards" / "north")
    backbone = write_timm_model(folder / "vit")
    fedsift.run(scene=folder / "shards", backbone=backbone, out=folder / "runs" / "first")
    write_csv(folder / "audit.csv", [{"index": 0, "sample": "ill/0.png", "label": "well"}])
    (folder / "run.toml").write_text('scene = "scene"\nout = "from-file"\nlocal-epochs = 5\n')
    scene = fedsift.build("digits", samples=300, out=folder / "scene")
    shutil.copytree(scene, folder / "scenes" / "a")
    fedsift.run(scene=scene, rounds=1, out=folder / "runs" / "a")
    shutil.copytree(folder / "runs" / "a", folder / "runs" / "quick")
    shutil.copytree(ROOT / "benchmarks", folder / "benchmarks")
    return folder


@pytest.mark.parametrize("words", list(documented()))
def test_a_documented_command_works(words, desk, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(desk, tmp_path / "desk"))
    out = Path(words[words.index("--out") + 1]) if "--out" in words else None
    if out and "--force" not in words:
        shutil.rmtree(out, ignore_errors=True)

    enter([*(STAND_INS.get(word, word) for word in words), *ADDED.get(words[1], [])])

    assert out is None or out.exists() or words[1] == "sweep"
