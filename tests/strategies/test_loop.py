import gc
import logging
import tracemalloc

import pytest

import fedsift
from fedsift_base.events import RoundFinished, subscribed
from strategies.engine.loop import clients_a_round
from tests.support import STRATEGIES, metrics, model_bytes

RICH = {"model": "tests.plugins:dropout_and_norm", "method": "tests.plugins:Remembering"}


@pytest.mark.parametrize(
    ("clients", "fraction", "count"), [(10, 1, 10), (10, 0.35, 3), (10, 0.01, 1), (100, 0.29, 29)]
)
def test_how_many_clients_are_sampled(clients, fraction, count):
    assert clients_a_round(clients, fraction) == count


@pytest.mark.parametrize("strategy", ["weighted-fedavg", "chunked"])
def test_one_worker_and_two_give_the_same_clients_and_weights(strategy, train, tmp_path, caplog):
    scene = fedsift.build("digits", clients=6, samples=240, out=tmp_path / "scene")
    settings = {"scene": scene, "strategy": strategy, "fraction": 0.5, "rounds": 4, **RICH}

    with caplog.at_level(logging.INFO, "fedsift"):
        one, two = train(workers=1, **settings), train(workers=2, **settings)

    assert "2 worker(s)" in caplog.text
    assert model_bytes(one) == model_bytes(two)
    assert [line["loss"] for line in metrics(one)] == [line["loss"] for line in metrics(two)]
    chosen = [line["clients"] for line in metrics(one)]
    assert chosen == [line["clients"] for line in metrics(two)]
    assert {len(names) for names in chosen} == {3}
    assert len(set(map(tuple, chosen))) > 1
    assert list(metrics(one)[0]["absent"].values()) == ["not sampled"] * 3


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_the_seed_alone_decides_the_weights(strategy, train):
    first = model_bytes(train(strategy=strategy, **RICH))

    assert model_bytes(train(strategy=strategy, **RICH)) == first
    assert model_bytes(train(strategy=strategy, seed=2, **RICH)) != first


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_sees_each_sample_once_a_pass(strategy, train):
    assert [line["samples"] for line in metrics(train(strategy=strategy, local_epochs=2))] == [
        600
    ] * 2


@pytest.mark.parametrize("strategy", ["cycle", "chunked"])
def test_batches_and_chunks_of_one_sample_train_with_batch_norm(strategy, train):
    run = train(
        strategy=strategy, model=RICH["model"], norm="batch", batch_size=2, rounds=1, lr=1e-3
    )

    assert metrics(run)[0]["samples"] == 300
    assert metrics(run)[0]["update_norm"] > 0


def test_memory_is_flat_over_a_hundred_rounds(train, caplog):
    caplog.set_level("ERROR", "fedsift")  # pytest keeps every record
    held = {}

    def measure(event):
        if isinstance(event, RoundFinished) and event.round in (10, 100):
            gc.collect()
            held[event.round] = tracemalloc.get_traced_memory()[0]

    train(rounds=1)
    tracemalloc.start()
    try:
        with subscribed(measure):
            train(rounds=100, batch_size=300)
    finally:
        tracemalloc.stop()

    assert held[100] - held[10] < 200_000  # less than one copy of the model
