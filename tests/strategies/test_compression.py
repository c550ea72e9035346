"""--compress: the codecs, and runs whose clients hold replicas and feed their errors back."""

import shutil

import numpy as np
import pytest

import fedsift
from fed_protocol import messages as m
from noisy_learning.compression import codec_for
from tests.privacy.rigs import Recorder, of_type, once, run_recorded, weights
from tests.support import interrupted_in_round, metrics, model_bytes

SHAPES = ((30, 80), (30, 1), (2, 3))
COUNT = sum(rows * columns for rows, columns in SHAPES)


@pytest.mark.parametrize(
    ("kind", "size", "error"),
    [("fp16", 4872, 1e-3), ("int8", 2456, 0.02), ("low-rank=2", 272, 0.03)],
)
def test_a_codec_keeps_each_layer_at_its_own_magnitude(kind, size, error):
    rng, codec = np.random.default_rng(1), codec_for(kind, SHAPES, False)
    layers = [rng.normal(size=(30, 2)) @ rng.normal(size=(2, 80)), 1e-3 * rng.normal(size=30)]
    values = np.concatenate([layers[0].ravel(), layers[1], np.zeros(6)], dtype=np.float32)

    content = codec.encode(values)

    assert content.nbytes == codec.size == size
    for got, layer in zip(np.split(codec.decode(content), [2400, 2430]), [*layers, 0], strict=True):
        assert np.linalg.norm(got - np.ravel(layer)) <= error * np.linalg.norm(layer)


@pytest.mark.parametrize("kind", ["fp16", "int8", "low-rank=2"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_codec_does_not_hide_divergence(kind, value):
    values, codec = np.ones(COUNT, np.float32), codec_for(kind, SHAPES, False)
    values[7] = value

    assert not np.isfinite(codec.decode(codec.encode(values))).all()


@pytest.mark.parametrize(
    ("strategy", "kind", "fewer", "off"),
    [
        ("weighted-fedavg", "fp16", 1.99, 0.01),
        ("scaffold", "int8", 3.9, 0.05),
        ("weighted-fedavg", "low-rank", 7, 0.2),
        ("chunked", "low-rank", 20, 0.3),
    ],
)
def test_a_compressed_run_stays_near_the_plain_one(train, strategy, kind, fewer, off):
    settings = {"strategy": strategy, "rounds": 4, "lr": 0.03, "workers": 1}
    plain, small = metrics(train(**settings)), metrics(train(**settings, compress=kind))

    assert plain[-1]["bytes"] / small[-1]["bytes"] > fewer
    gain = plain[0]["loss"] - plain[-1]["loss"]
    assert abs(small[-1]["loss"] - plain[-1]["loss"]) < off * gain


def test_what_is_lost_is_sent_later(small_scene, tmp_path):
    """Even at rank 1, a change that comes again and again arrives almost whole."""
    strategy = {"strategy": f"{__name__}:Drifting", "rounds": 1, "model": "linear", "method": "gce"}

    run_recorded(Recorder(), small_scene, tmp_path / "run", compress="low-rank=1", **strategy)

    assert 0 < metrics(tmp_path / "run")[0]["reports"]["server"]["missing"] < 0.1


class Drift(fedsift.Train):
    def run(self, client, request):
        start = request.arrays["parameters"]
        return self.Reply({"parameters": start + change(len(start))}, 0.0, 1)


def change(count):
    return np.random.default_rng(1).standard_normal(count, np.float32)


class Drifting(fedsift.RoundStrategy):
    operations = (Drift(),)

    def train_round(self, weights):
        goal = weights["parameters"] + 80 * change(len(weights["parameters"]))
        for _ in range(80):
            (reply,) = self.round.ask(
                Drift(), {self.round.clients[0]: Drift.Request(weights)}
            ).values()
            weights = reply.arrays
        missing = np.linalg.norm(weights["parameters"] - goal) / np.linalg.norm(goal)
        self.round.reports["missing"] = float(missing)
        return weights


@pytest.mark.parametrize("strategy", ["weighted-fedavg", "chunked"])
def test_a_resume_gives_the_unbroken_weights(train, tmp_path, strategy):
    settings = {"strategy": strategy, "compress": "low-rank", "fraction": 0.75, "workers": 1}
    with interrupted_in_round(2):
        train(**settings, rounds=3, out=tmp_path / "broken")
    shutil.copytree(tmp_path / "broken", tmp_path / "bare", ignore=lambda *_: ["clients"])

    fedsift.resume(tmp_path / "broken")

    assert model_bytes(tmp_path / "broken") == model_bytes(train(**settings, rounds=3))
    with pytest.raises(fedsift.InputError, match="lacks the compression's state"):
        fedsift.resume(tmp_path / "bare")


@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("fate", ["lost", "late"])
def test_a_client_that_dropped_out_is_sent_the_whole_model(small_scene, tmp_path, fate, masked):
    def run(out, **settings):
        in_round_2 = once(fate, 1, lambda r: of_type(m.TRAIN)(r) and r.metadata.group_id == "2")
        run_recorded(Recorder(in_round_2), small_scene, tmp_path / out, rounds=3, **settings)
        return tmp_path / out

    small, plain = run("small", compress="fp16", secure_aggregation=masked), run("plain")

    assert [len(line["clients"]) for line in metrics(small)] == [4, 3, 4]
    np.testing.assert_allclose(weights(small), weights(plain), atol=2e-4)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [({"strategy": "lbfgs"}, "asks for class-sums"), ({"compress": "low-rank=0"}, "low-rank=RANK")],
)
def test_what_cannot_be_compressed_is_refused(train, settings, reason):
    with pytest.raises(fedsift.InputError, match=reason):
        train(**{"compress": "int8"} | settings)
