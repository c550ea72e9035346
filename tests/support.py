"""Helpers that tests of several packages share."""

import csv
import json
import time
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import numpy as np
import psutil
import pytest

from server_app.storage.run_folder import RunFolder

STRATEGIES = ["fedavg", "weighted-fedavg", "cycle", "chunked", "semi-centralized"]


def model_bytes(run):
    return (run / "model.safetensors").read_bytes()


def metrics(run):
    return [json.loads(line) for line in (run / "metrics.jsonl").read_text().splitlines()]


@contextmanager
def interrupted_in_round(number):
    """Break a run after its clients have done a round, and before the server commits it."""
    commit = RunFolder.commit

    def failing_commit(folder, line, checkpoint):
        if checkpoint.round == number:
            raise KeyboardInterrupt
        commit(folder, line, checkpoint)

    with mock.patch.object(RunFolder, "commit", failing_commit), pytest.raises(KeyboardInterrupt):
        yield


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def read_csv(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows, **dialect):
    with Path(path).open("w", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]), **dialect)
        writer.writeheader()
        writer.writerows(rows)
    return path


def patients(count, seed=1):
    """Made-up rows whose outcome follows from a number and a category."""
    rng, rows = np.random.default_rng(seed), []
    for number in range(count):
        age, smokes = int(rng.integers(20, 90)), rng.random() < 0.5
        row = {
            "id": f"{number:05}",
            "site": f"site {rng.integers(3)}",
            "age": age,
            "weight": round(rng.normal(80, 12), 1) if number % 9 else "",
            "smoker": "yes" if smokes else "no",
            "outcome": "ill" if age + 30 * smokes > 70 else "well",
        }
        rows.append(row)
    return rows
