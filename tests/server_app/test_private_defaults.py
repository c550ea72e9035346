"""What a run under --epsilon does where it is not told."""

import pytest

from fed_protocol.settings import Settings
from server_app.runner.preflight import make_plan


def completed(scene, **given):
    return make_plan(Settings.parse({"scene": scene, "epsilon": 3, **given})).job.settings


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ({}, "chunked ce"),
        ({"secure_aggregation": True}, "chunked ce"),
        ({"model": "linear"}, "lbfgs sift"),
        ({"model": "linear", "method": "gce"}, "chunked gce"),
        ({"model": "linear", "strategy": "chunked"}, "chunked ce"),
        ({"model": "linear", "strategy": "weighted-fedavg"}, "weighted-fedavg ce"),
    ],
    ids=str,
)
def test_the_strategy_and_the_method(given, expected, small_scene):
    settings = completed(small_scene, **given)

    assert f"{settings.strategy} {settings.method}" == expected


def test_local_epochs_take_the_private_optimiser_and_keep_their_batch(small_scene):
    private = completed(small_scene, strategy="weighted-fedavg", lr_schedule="cosine")
    plain = completed(small_scene, strategy="weighted-fedavg", epsilon=0)

    assert (private.optimizer, private.weight_decay, private.lr_schedule) == ("adam", 0, "cosine")
    assert (private.batch_size, plain.optimizer) == (plain.batch_size, "sgd")


def test_a_private_run_is_not_told_to_lower_its_batch(train, caplog):
    train(epsilon=3, rounds=1, batch_size=150, workers=1)

    assert "Raise --rounds or --local-epochs." in caplog.text
