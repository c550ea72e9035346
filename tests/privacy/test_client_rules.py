"""What a deployed client enforces, over the real stream on loopback."""

import json
from contextlib import nullcontext

import numpy as np
import pytest
from flwr.app import Message

import fedsift
from client_app.ledger import Ledger
from fed_protocol import messages as m
from fed_protocol.identity import fingerprint
from fed_protocol.run_format import RunConfig, Summary
from fed_protocol.terms import Terms
from fed_protocol.transport.stream import client as stream_client
from fed_protocol.transport.stream import grid as stream_grid
from fedsift.deployment.keys import node_key_pair
from noisy_data.storage.shard import open_shard
from server_app.clients import deployed
from strategies.engine.exchanges import Exchanges
from tests.deployment.threads import Threads
from tests.privacy.rigs import weights
from tests.support import interrupted_in_round, metrics, patients, write_csv

MASKED = {"secure_aggregation": True}
NETWORK = {"model": "mlp", "strategy": "weighted-fedavg"}
SITES = {"east": 160, "north": 200, "south": 240}


@pytest.fixture(autouse=True)
def brisk(monkeypatch):
    monkeypatch.setattr(stream_grid, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(stream_client, "GIVE_UP_SECONDS", 2)
    monkeypatch.setattr(deployed, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(deployed, "JOIN_SECONDS", 5)


def imported(folder, name, rows):
    table = write_csv(folder / f"{name}.csv", rows)
    (classes := folder / "classes.txt").write_text("ill\nwell\n")
    settings = {"label_column": "outcome", "classes": classes, "holdout": 0.25}
    return fedsift.import_data(table, out=folder / name, **settings)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tables")
    return [imported(folder, name, patients(rows, seed=rows)) for name, rows in SITES.items()]


@pytest.fixture
def site(shards, tmp_path):
    return Threads(tmp_path / "site", shards, tmp_path / "none")


@pytest.fixture
def told(monkeypatch):
    """Every description that leaves a client."""
    texts, to_facts = [], m.to_facts
    monkeypatch.setattr(m, "to_facts", lambda f: texts.append(f.model_dump_json()) or to_facts(f))
    return texts


def rule(site, **rules):
    for config in site.nodes.values():
        config.update({name.replace("_", "-"): value for name, value in rules.items()})


def sent_by(site, name, run):
    log = site.folder / name / RunConfig.read(run).run_id / "sent.jsonl"
    return [json.loads(line) for line in log.read_text().splitlines()]


def ledger_of(site, name):
    return Ledger(site.folder / name / "privacy")


def test_masked_tables_give_the_plain_model_and_scores_without_any_sites_statistics(
    site, shards, told
):
    plain = site.run(out="plain", strategy="lbfgs")
    own = [str(open_shard(shard).manifest.task.columns[-2].mean) for shard in shards]
    assert all(mean in "".join(told) for mean in own)
    told.clear()
    rule(site, require_secure_aggregation=True)

    masked = site.run(strategy="lbfgs", **MASKED)

    assert not any(mean in "".join(told) for mean in own)
    for ours, theirs in zip(
        *(RunConfig.read(r).task.columns for r in (masked, plain)), strict=True
    ):
        assert (ours.kind, ours.count, ours.categories) == (
            theirs.kind,
            theirs.count,
            theirs.categories,
        )
        assert (ours.mean, ours.std) == pytest.approx((theirs.mean, theirs.std), rel=1e-12)
    np.testing.assert_allclose(weights(masked), weights(plain), atol=1e-3)
    assert Summary.read(masked).confusion == Summary.read(plain).confusion
    lines = sent_by(site, "east", masked)
    open_ones = {line["operation"] for line in lines if not line["masked"]}
    assert open_ones == {"describe", "enrol", "unmask", "finish"}
    assert {"statistics", "gram", "thresholds", "score-counts"} < {n["operation"] for n in lines}
    assert all(line["bytes"] > 100 for line in lines if line["masked"])
    assert not list(site.folder.rglob("masking"))


@pytest.mark.parametrize(
    ("rules", "settings", "reason"),
    [
        ({"require_secure_aggregation": True}, {}, "only masked replies"),
        ({}, {**MASKED, "min_group": 2}, "no group of fewer than 3"),
        ({"epsilon": 1.0}, MASKED, "only noised replies"),
        ({"epsilon": 1}, {"epsilon": 1.1}, "budget is epsilon 1 .* 0 is spent.* take it to 1.1"),
        ({"epsilon": 1.0, "delta": 1e-7}, {"epsilon": 1}, "take it to 1.2"),
        ({"epsilon": "1"}, {"epsilon": 1}, "epsilon is not valid"),
    ],
)
def test_a_run_that_offers_too_little_gets_nothing(site, told, rules, settings, reason):
    rule(site, **rules)

    with pytest.raises(fedsift.InputError, match=f"east refused: .*{reason}"):
        site.run(**settings)
    assert told == []


def lying(monkeypatch, lie, message_type=m.TRAIN):
    """The run offers all that is asked, but its requests do not keep to that."""
    request = Exchanges.request

    def changed(self, client, kind, records, config=None) -> Message:
        message = request(self, client, kind, records, config)
        if kind == message_type:
            terms = Terms.of(message)
            m.read_values(message)[m.TERMS] = terms.model_copy(update=lie(terms)).model_dump_json()
        return message

    monkeypatch.setattr(Exchanges, "request", changed)


def with_less_noise(terms):
    return {"plan": terms.plan | {"train": terms.plan["train"]._replace(noise_multiplier=0.3)}}


LIES = {
    "only masked replies in this run": lambda terms: {"group": (), "factors": ()},
    "no group of fewer than 3": lambda terms: {"group": terms.group[:2], "factors": (1, 1)},
    "fewer than 3 clients": lambda terms: {"factors": (1, 0, 0)},
    "same name or key": lambda terms: {"group": terms.group[:1] * 3},
    "used this exchange's masks": lambda terms: {"number": 0},
    "repeats only an abandoned exchange": lambda terms: {"repeats": terms.number - 1 or 9},
    "budget is epsilon 3": with_less_noise,
    "does not answer train": lambda terms: {"plan": {}},
}


@pytest.mark.parametrize("reason", LIES)
def test_a_request_that_breaks_the_offer_is_refused(site, monkeypatch, reason):
    private = reason in ("budget is epsilon 3", "does not answer train")
    rule(site, require_secure_aggregation=True, **{"epsilon": 3.0} if private else {})
    lying(monkeypatch, LIES[reason])
    answered = []
    site.tamper = lambda name, request, reply: answered.append(request) or reply

    with pytest.raises(fedsift.RunError, match=reason):
        site.run(**NETWORK, **MASKED, **{"epsilon": 3} if private else {})
    assert m.TRAIN not in {request.metadata.message_type for request in answered}


def test_no_client_opens_a_sum_that_lacks_a_member(site, monkeypatch):
    request = Exchanges.request

    def without_one(self, client, kind, records, config=None):
        if kind == m.UNMASK:
            records = {"masked": m.to_record({"sealed": np.zeros((3, 48), np.uint8)})}
        return request(self, client, kind, records, config)

    monkeypatch.setattr(Exchanges, "request", without_one)
    with pytest.raises(fedsift.InputError, match="No client of the group answered"):
        site.run(**MASKED)


@pytest.mark.parametrize("is_impostor", [False, True])
def test_only_pinned_peers_are_masked_with(site, is_impostor):
    pins = {}
    for name, config in site.nodes.items():
        private, public = node_key_pair()
        (site.folder / f"{name}.key").write_bytes(private)
        config["signing-key"], pins[name] = str(site.folder / f"{name}.key"), fingerprint(public)
    rule(site, peers=",".join(f"{name}={pin}" for name, pin in pins.items()))
    if is_impostor:
        (site.folder / "south.key").write_bytes(node_key_pair()[0])

    refused = pytest.raises(fedsift.InputError, match="key of 'south' is not among its pinned")
    with refused if is_impostor else nullcontext():
        assert len(metrics(site.run(**NETWORK, **MASKED, rounds=1))[0]["clients"]) == 3


def test_a_round_waits_for_a_client_that_returns(site):
    failed = []

    def fail_once(name, request, reply):
        if name == "north" and m.read_values(request)[m.ROUND] == 2 and not failed:
            raise OSError(failed.append(name))
        return reply

    whole = site.run(out="whole", model="mlp", strategy="scaffold", **MASKED)
    site.tamper = fail_once
    broken = site.run(model="mlp", strategy="scaffold", **MASKED)

    assert failed
    assert np.array_equal(weights(broken), weights(whole))


def test_a_later_run_cannot_subtract_a_newcomers_sums(shards, tmp_path):
    newcomer = imported(tmp_path, "west", patients(100, seed=9))
    Threads(tmp_path / "site", shards, tmp_path / "none").run(**MASKED)
    site = Threads(tmp_path / "again", [*shards, newcomer], tmp_path / "none")
    for name, config in site.nodes.items():
        config["privacy-dir"] = str(tmp_path / "site" / name / "privacy")

    line = metrics(site.run(strategy="lbfgs", rounds=1, **MASKED))[0]

    assert line["clients"] == list(SITES)
    assert "difference of two sums" in line["absent"]["west"]


def test_a_budget_outlasts_runs_and_corrected_labels(site, told, tmp_path):
    rule(site, epsilon=2.5)

    run = site.run(**NETWORK, **MASKED, epsilon=2)

    spent = Summary.read(run).privacy
    assert 1.99 < spent.epsilon <= 2
    assert ledger_of(site, "east").epsilon(1e-5) == pytest.approx(spent.epsilon)
    logged = [line["epsilon"] for line in sent_by(site, "east", run) if "epsilon" in line]
    assert logged == sorted(set(logged))
    assert logged[-1] == pytest.approx(spent.epsilon)
    facts = [json.loads(text) for text in told if '"task"' in text]
    tasks = [each.get("client", each)["task"] for each in facts]
    columns = [column for task in tasks for column in task["columns"]]
    assert not any(c["count"] or c["mean"] or c["std"] or c["categories"] for c in columns)
    assert RunConfig.read(run).sizes != {name: rows * 3 // 4 for name, rows in SITES.items()}
    assert {line["train_loss"] for line in metrics(run)} == {0}

    corrected = [row | {"outcome": "ill"} for row in patients(5)] + patients(160, seed=160)[5:]
    site.nodes["east"]["shard"] = str(imported(tmp_path, "east", corrected))
    with pytest.raises(fedsift.InputError, match=r"east refused: .* of which 2 is spent"):
        site.run(out="second", **NETWORK, **MASKED, epsilon=2)


def test_a_lost_round_stays_spent_and_the_run_keeps_within_its_epsilon(site, caplog):
    with interrupted_in_round(2):
        site.run(**NETWORK, epsilon=2, rounds=3)

    summary = Summary.read(site.run(resume="run"))

    assert summary.rounds == 2
    assert "has spent its budget" in caplog.text
    assert ledger_of(site, "east").epsilon(1e-5) == pytest.approx(summary.privacy.epsilon)
    assert 1.99 < summary.privacy.epsilon <= 2


def test_the_ledger_has_each_release_before_its_reply_leaves(site):
    steps_on_disk = []

    def cut_off(name, request, reply):
        if name == "east" and request.metadata.message_type == m.TRAIN:
            (run,) = json.loads((site.folder / "east/privacy/ledger.json").read_text())["runs"]
            on_disk = dict(ledger_of(site, name).entries(run))["train"].steps
            steps_on_disk.append(on_disk / Terms.of(request).steps)
            raise OSError
        return reply

    site.tamper = cut_off
    site.run(**NETWORK, epsilon=2)

    assert steps_on_disk == [1, 2]
