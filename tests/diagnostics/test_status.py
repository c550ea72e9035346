"""`status` of parties that nothing serves. Served ones are in tests/deployment."""

import json
import shutil
import subprocess
import sys
from datetime import timedelta
from subprocess import PIPE

import pytest
from typer.testing import CliRunner

import fedsift
from client_app.ledger import Ledger
from fed_protocol.settings import Settings
from fedsift.cli import app
from fedsift.deployment import journal as journals
from fedsift.deployment import launcher
from fedsift.deployment.journal import ERRORS_KEPT, Journal, Serving
from fedsift_base.events import log
from noisy_learning.privacy.accounting import Release, epsilon_of
from tests.diagnostics.servers import reloading, serving
from tests.loopback import set_client_options


def shown(folder, *flags):
    result = CliRunner().invoke(app, ["status", str(folder), *flags], catch_exceptions=False)
    return result.exit_code, result.output


def test_a_coordinator_that_is_down_still_lists_what_it_knows(coordinator):
    told = {"north": {"version": "0.1.0", "min-chunk": 32, "seen": "then"}, "revoked": {}}
    (coordinator.runs / "clients.json").write_text(json.dumps(told))

    code, text = shown(coordinator.path, "--json")

    found = json.loads(text)
    assert (code, found["healthy"], found["run"]) == (1, False, None)
    assert "nothing listens" in found["problem"]
    assert [(c["name"], c["connected"], c["version"], c["policy"]) for c in found["clients"]] == [
        ("north", None, "0.1.0", {"min-chunk": 32})
    ]
    assert found["expiry"].keys() == {"authority", "server", "operator"}
    assert "Policy: min-chunk = 32" in shown(coordinator.path)[1]


def test_a_run_on_a_coordinator_that_is_down_gives_the_same_cause(root, tmp_path, monkeypatch):
    monkeypatch.setattr(launcher, "REACH_SECONDS", 0)

    with pytest.raises(fedsift.InputError) as error:
        fedsift.run(on=root, out=tmp_path / "run")

    assert str(error.value) == fedsift.status(root).problem


def test_a_run_waits_for_a_coordinator_whose_command_is_still_loading(coordinator, monkeypatch):
    monkeypatch.setattr(launcher, "REACH_SECONDS", 0)  # so that no container counts
    loading = [sys.executable, "-c", "print(flush=True); input()", "fedsift", "serve", "fed"]
    assert not launcher._is_being_served(coordinator)

    with subprocess.Popen(
        loading, cwd=coordinator.path.parents[1], stdin=PIPE, stdout=PIPE
    ) as serve:
        serve.stdout.readline()
        assert launcher._is_being_served(coordinator)
        serve.communicate(b"\n")


def test_a_run_does_not_wait_for_a_coordinator_that_was_just_killed(coordinator, monkeypatch):
    monkeypatch.setattr(launcher, "REACH_SECONDS", 0)  # so that no container counts
    coordinator.state.mkdir()
    Serving(updated=journals.now(), healthy=True).write(coordinator.state)

    assert Serving.last(coordinator.state).is_alive
    assert not launcher._is_being_served(coordinator)


def test_a_run_goes_on_with_the_connection_that_took_its_renewed_key(coordinator):
    with (
        serving(reloading(coordinator), coordinator.manifest().control_port),
        launcher._connected(coordinator, Settings()) as control,
    ):
        assert control.unfinished() == []


def test_status_goes_on_with_the_connection_that_took_its_renewed_key(coordinator):
    with serving(reloading(coordinator), coordinator.manifest().control_port):
        assert fedsift.status(coordinator.path).problem is None


def test_a_run_that_no_command_follows_is_found(coordinator, train):
    work = shutil.copytree(train(), coordinator.runs / "work-1")
    run = fedsift.status(coordinator.path).run
    assert (run.state, run.round, run.rounds, run.folder) == ("finished", 2, 2, work)

    (work / "summary.json").unlink()

    assert fedsift.status(coordinator.path).run.state == "stopped"


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1, "updated": 3, "errors": 1}'])
def test_damaged_notes_count_as_none(content, client, coordinator):
    client.state.mkdir()
    runs = coordinator.runs
    for file in (client.state / Serving.FILE, runs / "clients.json", runs / "last-run.json"):
        file.write_text(content)

    assert "is not running" in fedsift.status(client.path).problem
    assert fedsift.status(coordinator.path).clients[0].policy == {}


def test_a_client_that_was_killed_does_not_pass_for_healthy(client, monkeypatch):
    client.state.mkdir()
    journal = Journal(client.state)
    log.removeHandler(journal)
    journal.note(healthy=True)
    journal.save()
    assert shown(client.path)[0] == 0

    later = journals.now() + timedelta(seconds=30)
    monkeypatch.setattr(journals, "now", lambda: later)

    assert shown(client.path)[0] == 1


def test_the_last_errors_outlast_a_restart_and_each_stands_once(client):
    client.state.mkdir()
    for texts in (map(str, range(20)), ["15", "\x1b[2J[red]"]):
        journal = Journal(client.state)
        for text in texts:
            log.warning("%s", text)
        journal.finish()

    texts = [error.text for error in fedsift.status(client.path).errors]

    assert (len(texts), texts.count("15"), texts[-3:-1]) == (ERRORS_KEPT, 1, ["19", "15"])
    assert "?[2J[red]" in shown(client.path)[1]


def test_a_client_shows_the_budget_that_it_has_spent_and_has_left(client):
    assert fedsift.status(client.path).clients[0].budget is None
    set_client_options(client.path, epsilon=3.0)
    assert "epsilon 0 spent, 3 of 3 left" in shown(client.path)[1]
    release = Release(4.0, 1.0, 1)
    for run in ("first", "second"):
        Ledger(client.state / "privacy").charge(run, ("sums", release), lambda entry: None)

    budget = fedsift.status(client.path).clients[0].budget

    assert 1 < budget.spent == pytest.approx(epsilon_of([release] * 2, 1e-5))
    assert budget.left == 3 - budget.spent
    (client.state / "privacy" / "ledger.json").write_text("{")
    assert "ledger.json is damaged" in fedsift.status(client.path).warnings[0]
    assert "ledger.json is damaged" in fedsift.doctor(client.path).checks[0].detail


def test_a_client_shows_its_policy(client):
    set_client_options(client.path, min_chunk=40, require_secure_aggregation=True)

    text = shown(client.path)[1]

    assert "min-chunk = 40" in text
    assert "require-secure-aggregation = true" in text
