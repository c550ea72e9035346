"""Helpers that tests of several packages share."""

import json
import time
from contextlib import contextmanager
from unittest import mock

import psutil
import pytest

from server_app.run_folder import RunFolder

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
