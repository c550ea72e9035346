"""docs/own-data.md, followed from the first command to the last, on real processes."""

import csv
import shutil
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from PIL import Image
from sklearn.datasets import load_digits

import fedsift
from fedsift.deployment.folders import CoordinatorFolder
from tests.deployment.operating import fedsift_command
from tests.loopback import free_ports, wait_until_online
from tests.pages import blocks, commands, enter
from tests.support import model_bytes, patients, read_csv, write_csv
from tests.tiny_backbones import write_timm_model

CLASSES = {0: "healthy", 3: "mild", 4: "severe"}


def save(pixels, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((pixels * 15).astype(np.uint8)).resize((40, 40)).save(path)


@pytest.fixture
def truth(tmp_path, monkeypatch):
    """Write the files that the page speaks of. A fifth of north's labels are wrong."""
    monkeypatch.chdir(tmp_path)
    digits, names, truth, table = load_digits(), list(CLASSES.values()), {}, []
    for number, row in enumerate(np.flatnonzero(np.isin(digits.target, list(CLASSES)))):
        file, name = f"{number:04}.png", CLASSES[digits.target[row]]
        truth[file] = name
        if number < 30:
            save(digits.images[row], Path("new-scans", file))
        elif number < 300:
            given = names[names.index(name) - (number % 5 == 0)]
            save(digits.images[row], Path("scans", given, file))
        else:
            save(digits.images[row], Path("photos", file))
            table.append({"file": file, "diagnosis": name.title()})
    Path("classes.txt").write_text("\n".join(names))
    write_csv("labels.csv", table)
    write_csv("patients.csv", patients(600))
    write_csv("new-patients.csv", patients(50, seed=2))
    return truth


def end(party):
    for process in (*party.children(recursive=True), party):
        with suppress(psutil.Error):
            process.kill()
    party.wait()


def accept_the_suggestions(path):
    rows = [row | {"label": row["suggested"]} for row in read_csv(path)]
    write_csv(path, rows, delimiter=";", quoting=csv.QUOTE_ALL)


def wrong_labels(rows, truth, column="label"):
    return sum(row[column] != truth[Path(row["sample"]).name] for row in rows)


def test_the_page(nginx, truth, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    write_timm_model(Path("vit"), patch_size=32)  # random weights keep most of a single patch
    host = f"127.0.0.1:{free_ports()}"
    with ExitStack() as parties:
        for words in commands("own-data.md"):
            words = ["vit" if word == "auto" else word for word in words]
            if words[-1] == "&":
                if (settings := Path(words[2], "config", "client.toml")).exists():
                    shutil.copytree("vit", settings.parent / "vit")
                    settings.write_text(settings.read_text().replace('["auto"]', '["vit"]'))
                with Path(f"{Path(words[2]).name}.log").open("wb") as log:
                    command = fedsift_command(*words[1:-1])
                    parties.callback(end, psutil.Popen(command, stdout=log, stderr=log))
                continue
            if "--on" in words:
                wait_until_online(CoordinatorFolder(Path("fed/coordinator")), {"north", "south"})
                subprocess.run(fedsift_command(*words[1:]), check=True)
                parties.close()  # from here on, a client is on its own
                continue
            if "review.csv" in words and "--corrections" in words:
                audited = read_csv("review.csv")
                accept_the_suggestions("review.csv")
            enter([word.replace("hub.example.org", host) for word in words])
    exec("".join(blocks("own-data.md", "python")), scope := {})

    assert model_bytes(Path("south/state/runs/latest")) == model_bytes(Path("runs/first"))
    assert fedsift.inspect("north-shard").clients[0].size == len(audited) == 216
    again = read_csv(fedsift.audit("runs/first", "north-corrected", out="again.csv"))
    assert wrong_labels(audited, truth) > 35
    assert wrong_labels(again, truth) < 5
    predictions = read_csv("predictions.csv")
    assert len(predictions) == 30
    assert wrong_labels(predictions, truth, "predicted") <= 2
    in_python = [scope["model"].classes[best] for best in scope["probabilities"].argmax(1)]
    assert in_python == [row["predicted"] for row in predictions]
    outcomes = {row["sample"]: row["predicted"] for row in read_csv("outcomes.csv")}
    assert sum(outcomes[row["id"]] == row["outcome"] for row in patients(50, seed=2)) >= 45
    assert "<img" in Path("review.html").read_text()
    assert "weight" in Path("site-review.html").read_text()
