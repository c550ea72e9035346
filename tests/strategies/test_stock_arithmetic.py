"""Exact answers on models of a few numbers."""

import logging

import numpy as np
import pytest
from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict
from flwr.serverapp import strategy as flower

from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.settings import Settings
from fed_protocol.transport.direct import DirectGrid
from fed_protocol.transport.flower_private import Run, ensure_identity
from fedsift_base.options import parse_options
from fedsift_base.registry import look_up
from noisy_data.schema.task import Task
from noisy_learning.arrays import BUFFERS, COUNTERS, PARAMETERS
from strategies import STRATEGIES
from strategies.engine.round import Checkpoint, Round

STOCK = ["fedprox", "fedadam", "fedmedian", "fedtrimmedavg", "krum"]
TASK = Task(dataset="none", classes=("a", "b"), shape=(1, 1, 1), mean=(0,), std=(1,))


def model(parameters, buffer=1.0, counter=0):
    return {
        PARAMETERS: np.array(parameters, np.float32, ndmin=1),
        BUFFERS: np.array([buffer], np.float32),
        COUNTERS: np.array([counter]),
    }


def make(name, options=""):
    ensure_identity()
    job = Job(run_id="", launch_id="", settings=Settings(), task=TASK, horizon=9, stepwise=False)
    kind = look_up("strategy", name, STRATEGIES)
    return kind(job, job.method(), parse_options(kind.Options, options, name))


def replies_to(requests, models, sizes):
    contents = [
        RecordDict(
            {
                m.ARRAYS: m.to_record(arrays),
                m.METRICS: MetricRecord({"num-examples": size, "loss": 0.0}),
            }
        )
        for arrays, size in zip(models, sizes, strict=True)
    ]
    return [Message(c, reply_to=request) for c, request in zip(contents, requests, strict=True)]


class Scripted(DirectGrid):
    """Node n answers with the n-th model, and claims a million samples."""

    def __init__(self, models):
        super().__init__(Run.create_empty(ensure_identity()))
        self.models, self.requests = models, {}

    def submit(self, message):
        self.requests[message.metadata.message_id] = message

    def pull_messages(self, message_ids):
        request = self.requests[message_ids[0]]
        return replies_to([request], [self.models[request.metadata.dst_node_id - 2]], [10**6])

    close = get_node_ids = None


def play(strategy, start, models, sizes=None, number=1):
    rules = {"task": TASK, "allows_gradients": True, "min_chunk": 1}
    clients = [
        m.Client(node, m.ClientFacts(name=f"c{node}", size=size, **rules))
        for node, size in enumerate(sizes or [10] * len(models), 2)
    ]
    before = Checkpoint(number - 1, start, {}, {})
    strategy.begin_round(Round(strategy.job, None, Scripted(models), before, clients, {}, {}))
    return strategy.train_round(start)


def numbers(arrays):
    return [value for name in (PARAMETERS, BUFFERS, COUNTERS) for value in arrays[name].tolist()]


def test_fedprox_sends_mu_and_weights_by_samples():
    strategy = make("fedprox", "proximal-mu=0.25")
    models = [model(0, 1, 10), model(4, 5, 15)]
    assert numbers(play(strategy, model(0), models, [100, 300])) == [3, 4, 13]
    requests = strategy.round.grid.requests.values()
    assert [m.read_values(request)["proximal-mu"] for request in requests] == [0.25] * 2


def test_fedmedian_takes_each_weights_median():
    models = [model([1, 9], 1, 1), model([2, -50], 2, 2), model([99, 5], 4, 5), model([4, 7], 8, 9)]
    result = play(make("fedmedian"), model([0, 0]), models, [1, 1, 1000, 1])
    assert numbers(result) == [3, 6, 3, 3]


@pytest.mark.parametrize(("options", "expected"), [("", 3), ("beta=0.4", 2), ("beta=0.1", 12)])
def test_fedtrimmedavg_cuts_both_ends(options, expected, caplog):
    models = [model(value) for value in (6, -49, 1, 100, 2)]
    assert numbers(play(make("fedtrimmedavg", options), model(0), models)) == [expected, 1, 0]
    assert ("trims none" in caplog.text) == (options == "beta=0.1")


@pytest.mark.parametrize(
    ("options", "chosen"), [("num-malicious-nodes=0", 2), ("num-malicious-nodes=1", 1), ("", 1)]
)
def test_krum_keeps_the_model_closest_to_its_neighbours(options, chosen):
    # Over two neighbours the scores are 10, 5, 13, 41, ...; over three 59, 41, 29, 101, ...
    counters = [0, 9000, 0, 0, 0]
    models = [model(v, 1, c) for v, c in zip([0, 1, 3, 7, 100], counters, strict=True)]
    assert numbers(play(make("krum", options), model(0.3), models)) == numbers(models[chosen])


def test_krum_sees_small_differences_between_large_weights():
    models = [model(4096 + value / 64) for value in (40, 0, 1, 3, 7)]
    assert numbers(play(make("krum"), model(4096), models)) == numbers(models[2])


@pytest.mark.filterwarnings("error")
def test_krum_passes_over_a_model_whose_distances_overflow():
    models = [model(value) for value in (3e38, 0, 1, 3, 7)]
    assert numbers(play(make("krum"), model(0), models)) == numbers(models[2])


def test_krum_says_when_too_few_replied(caplog):
    play(make("krum", "num-malicious-nodes=1"), model(0), [model(v) for v in range(4)])
    assert "has 4 client(s), and krum's guarantee needs 5" in caplog.text


def test_fedadam_steps_the_parameters_and_averages_the_rest():
    # The mean update is 4, so the moments are 2 and 4. Flower corrects round 1 as if it were 2.
    strategy = make("fedadam", "eta=3,beta-1=0.5,beta-2=0.75,tau=2")
    result = play(strategy, model(1, 0.5), [model(2, 0.001, 10), model(6, 0.005, 15)], [100, 300])
    rate = 3 * (1 - 0.75**2) ** 0.5 / (1 - 0.5**2)
    assert numbers(result) == pytest.approx([1 + rate * 2 / (2 + 2), 0.004, 13])


def test_fedadam_restored_from_carried_follows_one_unbroken_flower_strategy():
    """This guards our use of FedAdam's `current_arrays`, `m_t` and `v_t`."""

    class TwoNodes:
        def get_node_ids(self):
            return [1, 2]

    theirs, rng = flower.FedAdam(), np.random.default_rng(0)
    weights, carried = model([0, 1, 2]), {}
    for number in (1, 2, 3):
        models = [model(weights[PARAMETERS] + rng.normal(size=3)) for _ in range(2)]
        ours = make("fedadam")
        ours.carried = carried
        requests = theirs.configure_train(number, m.to_record(weights), ConfigRecord(), TwoNodes())
        expected, _ = theirs.aggregate_train(number, replies_to(requests, models, [3, 5]))
        weights, carried = play(ours, weights, models, [3, 5], number), ours.carried
        assert np.array_equal(weights[PARAMETERS], expected[PARAMETERS].numpy().astype(np.float32))


@pytest.mark.parametrize("name", STOCK)
def test_types_hold(name):
    rng = np.random.default_rng(0)
    models = [model(rng.normal(size=50), rng.random(), count) for count in (1, 2, 5, 8)]
    result = play(make(name), model(np.zeros(50)), models, [3, 7, 11, 13])
    types = {key: array.dtype.name for key, array in result.items()}
    assert types == {PARAMETERS: "float32", BUFFERS: "float32", COUNTERS: "int64"}


@pytest.mark.parametrize("name", STOCK)
def test_without_a_sound_reply_the_model_stays(name):
    assert numbers(play(make(name), model(5), [model(np.nan)] * 3)) == numbers(model(5))


def test_flower_is_silent_only_while_it_aggregates(caplog):
    with caplog.at_level(logging.INFO, "flwr"):
        play(make("fedprox", "proximal-mu=0"), model(0), [model(1), model(2)])
        logging.getLogger("flwr").info("afterwards")
    assert caplog.messages == ["afterwards"]
