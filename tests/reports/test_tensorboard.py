import sys

import pytest

import fedsift
from tests.support import interrupted_in_round, metrics


def logged(run, tag):
    reader = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    events = reader.EventAccumulator(str(run / "tensorboard")).Reload()
    return {event.step: event.value for event in events.Scalars(tag)}, len(events.Scalars(tag))


def test_each_round_is_logged_once_across_a_resume(train, tmp_path):
    pytest.importorskip("tensorboard")
    run = tmp_path / "run"
    with interrupted_in_round(2):
        train(out=run, tensorboard=True, workers=1)
    assert logged(run, "samples") == ({1: 300}, 1)

    fedsift.resume(run)

    accuracies = {line["round"]: line["accuracy"] for line in metrics(run)}
    assert logged(run, "accuracy") == (pytest.approx(accuracies), 2)


def test_without_the_extra_nothing_starts(train, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)

    with pytest.raises(fedsift.InputError, match=r"fedsift\[tensorboard\]"):
        train(out=tmp_path / "run", tensorboard=True, workers=1)

    assert not (tmp_path / "run").exists()
