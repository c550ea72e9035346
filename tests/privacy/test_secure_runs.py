"""Whole runs under secure aggregation, and what the server sees of them."""

import json
from collections import defaultdict

import numpy as np
import pytest

import fedsift
from fed_protocol import messages as m
from fed_protocol.secure_aggregation.fixed_point import SCALE
from fed_protocol.secure_aggregation.masks import apply_masks
from fed_protocol.terms import Terms
from tests.privacy.rigs import Recorder, of_type, once, run_recorded, weights
from tests.support import interrupted_in_round, metrics

MASKED = {"secure_aggregation": True}


@pytest.fixture(scope="module")
def even_scene(tmp_path_factory):
    out = tmp_path_factory.mktemp("even") / "scene"
    return fedsift.build("digits", out=out, clients=6, samples=288, noise="global-sym=0.2")


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "fedavg"},
        {"strategy": "weighted-fedavg", "method": "sift", "rounds": 3},
        {"strategy": "fedprox"},
        {"strategy": "fedadam", "strategy_options": "eta=0.01"},
        {"strategy": "scaffold"},
        {"strategy": "lbfgs"},
    ],
    ids=lambda settings: settings["strategy"],
)
def test_a_masked_run_equals_a_plain_one(train, settings):
    plain, masked = train(**settings, workers=1), train(**settings, **MASKED, workers=1)

    np.testing.assert_allclose(weights(masked), weights(plain), atol=1e-4)
    assert metrics(masked)[-1]["clients"] == metrics(plain)[-1]["clients"]
    assert not list(masked.rglob("masking"))


def test_a_wide_window_gives_the_plain_steps_and_sifts_pooled_summary(train, even_scene):
    settings = {"scene": even_scene, "strategy": "chunked", "window": 3, "batch_size": 48}
    settings |= {"method": "sift", "workers": 1}
    plain, masked = train(**settings), train(**settings, **MASKED)

    np.testing.assert_allclose(weights(masked), weights(plain), atol=2e-5)
    rates = json.loads((plain / "summary.json").read_text())["noise_rates"]
    pooled = json.loads((masked / "summary.json").read_text())["noise_rates"]
    assert pooled == {"all clients": pytest.approx(np.mean(list(rates.values())))}


def test_uneven_clients_still_fill_every_step_and_use_every_sample(small_scene, tmp_path):
    recorder = Recorder()
    settings = {"strategy": "chunked", "window": 3, "batch_size": 24, "rounds": 1}

    summary = run_recorded(recorder, small_scene, tmp_path / "run", **settings, **MASKED)

    assert summary.samples == 300
    assert min(len(terms.group) for _, terms, _ in recorder.masked()) == 3


def looks_random(words):
    """No real value in fixed point comes near the top bits."""
    return np.mean(np.abs(words.view(np.int64) / SCALE) > 1e6) > 0.9


def assert_nothing_single_shows(recorder):
    for _, request, reply in recorder.seen:
        kind = request.metadata.message_type
        if kind in m.OPERATION_TYPES:
            assert {key for key, record in reply.content.items() if record} <= {"masked", "saved"}
    by_exchange, opened = defaultdict(list), recorder.opened()
    for _, terms, words in recorder.masked():
        by_exchange[terms.number].append((terms, words))
    for number, replies in by_exchange.items():
        total, seeds = np.sum([words for _, words in replies], axis=0), opened.get(number)
        if seeds is None:  # abandoned: not even the late replies complete it
            assert looks_random(total)
            continue
        assert len(replies) == len(replies[0][0].group) >= 3
        for _, words in replies:  # even less its own mask, whichever seed that is
            for seed in seeds:
                apply_masks(bare := words.copy(), [], [seed.tobytes()])
                assert looks_random(bare)
    repeated = {terms.repeats for _, terms, _ in recorder.masked()}
    assert not repeated & opened.keys()


@pytest.mark.parametrize("fate", ["lost", "late"])
@pytest.mark.parametrize("stage", [m.ENROL, m.TRAIN, m.UNMASK])
def test_a_drop_out_at_any_stage_shows_nobody(small_scene, tmp_path, stage, fate):
    largest = int(np.argmax([client.size for client in fedsift.inspect(small_scene).clients]))
    recorder = Recorder(once(fate, largest, of_type(stage)))
    settings = {"strategy": "scaffold", "method": "sift"}
    plain = Recorder(once("late", largest if stage != m.UNMASK else -1, of_type(m.TRAIN)))

    run_recorded(recorder, small_scene, tmp_path / "masked", **settings, **MASKED)
    run_recorded(plain, small_scene, tmp_path / "plain", **settings)

    assert_nothing_single_shows(recorder)
    counts = [len(line["clients"]) for line in metrics(tmp_path / "masked")]
    assert counts == [4 if stage == m.UNMASK else 3, 4]
    if stage != m.ENROL and fate == "late":  # otherwise, the method's state differs too
        np.testing.assert_allclose(*(weights(tmp_path / r) for r in ("masked", "plain")), atol=2e-5)


def test_a_second_drop_out_in_the_repeat_shows_nobody(even_scene, tmp_path):
    first = once("late", 0, of_type(m.TRAIN))
    second = once("late", 1, lambda request: Terms.of(request).repeats)
    recorder = Recorder(lambda *asked: first(*asked) or second(*asked))

    run_recorded(recorder, even_scene, tmp_path / "run", clients=6, rounds=1, **MASKED)

    assert_nothing_single_shows(recorder)
    assert len(metrics(tmp_path / "run")[0]["clients"]) == 4


def test_a_step_that_loses_a_client_is_planned_again(even_scene, tmp_path):
    recorder = Recorder(once("late", 2, of_type(m.GRADIENT)))
    settings = {"strategy": "chunked", "window": 3, "batch_size": 48, "rounds": 1}

    summary = run_recorded(recorder, even_scene, tmp_path / "run", clients=6, **settings, **MASKED)

    assert_nothing_single_shows(recorder)
    assert summary.samples == 240


def asks_for(name):
    return lambda request: m.read_values(request).get("operation", "").endswith(name)


@pytest.mark.parametrize("operation", ["Gram", "HeadGradient"])
def test_unchanging_sums_never_differ_by_one_client(even_scene, tmp_path, operation):
    recorder = Recorder(once("late", 2, asks_for(operation)))

    run_recorded(recorder, even_scene, tmp_path / "run", clients=6, strategy="lbfgs", **MASKED)

    assert_nothing_single_shows(recorder)
    opened = recorder.opened()
    sizes = {len(terms.group) for _, terms, _ in recorder.masked() if terms.number in opened}
    assert sizes == {6, 3}


def test_with_too_few_left_the_sum_stays_shut_and_a_resume_gets_new_masks(small_scene, tmp_path):
    out, settings = tmp_path / "run", {"strategy": "lbfgs", **MASKED}
    broken, resumed = Recorder(once("late", 2, asks_for("Gram"))), Recorder()

    with pytest.raises(fedsift.RunError, match=r"differs by too few clients.*sent no reply"):
        run_recorded(broken, small_scene, out, **settings)
    run_recorded(resumed, small_scene, out, resume=True)

    assert list(broken.opened()) == [1]
    run_recorded(Recorder(), small_scene, tmp_path / "whole", **settings)
    assert np.array_equal(weights(out), weights(tmp_path / "whole"))


def test_no_mask_repeats_across_a_resume(small_scene, tmp_path):
    before, after = Recorder(), Recorder()
    with interrupted_in_round(1):
        run_recorded(before, small_scene, tmp_path / "run", **MASKED)
    run_recorded(after, small_scene, tmp_path / "run", resume=True)

    # The values are the same both times, so whatever differs is the pair masks.
    bare = []
    for recorder in (before, after):
        _, terms, words = recorder.masked()[0]
        apply_masks(words := words.copy(), [], [recorder.opened()[terms.number][0].tobytes()])
        bare.append(words)
    assert not (bare[0] == bare[1]).any()


def test_a_diverged_client_withholds_its_reply(train):
    with pytest.raises(fedsift.RunError, match=r"had (NaN|values too large).*lower --lr"):
        train(lr=1e12, workers=1, **MASKED)


def test_a_damaged_reply_is_noticed(small_scene, tmp_path):
    class Damaging(Recorder):
        def collect(self, message_id):
            reply = super().collect(message_id)
            if "words" in reply.content.get("masked", {}) and reply.metadata.src_node_id == 2:
                arrays = {name: a.copy() for name, a in m.read_arrays(reply, "masked").items()}
                arrays["words"][5] += 1
                reply.content["masked"] = m.to_record(arrays)
            return reply

    with pytest.raises(fedsift.RunError, match="masks did not cancel"):
        run_recorded(Damaging(), small_scene, tmp_path / "run", **MASKED)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"strategy": "krum"}, "own reply to train"),
        ({"strategy": "cycle"}, "own reply to train"),
        ({"strategy": "semi-centralized"}, "own reply to handoff"),
        ({"strategy": "chunked"}, "Pass --window 3"),
        ({"method": "fednoro"}, "own summary"),
        ({"method": "feddiv"}, "own summary"),
        ({"fraction": 0.5}, "a round has only 2"),
        ({"secure_aggregation": False, "min_group": 4}, "does nothing by itself"),
    ],
)
def test_what_needs_single_replies_is_refused_at_the_start(train, tmp_path, settings, reason):
    with pytest.raises(fedsift.InputError, match=reason):
        train(**MASKED | settings)
    assert not list(tmp_path.iterdir())
