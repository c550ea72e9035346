import logging
from contextlib import suppress

import pytest

from fedsift_base.errors import InputError, raise_all
from fedsift_base.events import LINE_PREFIX, Fallback, RoundFinished, emit, subscribed
from server_app.relay import Relay, relaying

log = logging.getLogger("fedsift")


@pytest.fixture
def output(monkeypatch, capsys):
    """Return a function that runs a ServerApp's work, and returns the lines that it wrote."""

    def run(work):
        with monkeypatch.context() as patch, suppress(InputError):
            patch.setattr(log, "handlers", [])
            patch.setattr(log, "propagate", False)
            with relaying():
                work()
        return capsys.readouterr().out.splitlines()

    return run


def test_events_arrive_typed_and_once_whatever_else_is_printed(output, caplog):
    finished = RoundFinished(round=1, rounds=2, accuracy=0.5, clients=3, seconds=1)
    sent, heard = [finished, Fallback(round=1, parties=["zürich"])], []
    caplog.set_level("INFO", "fedsift")
    lines = output(lambda: (*map(emit, sent), log.warning("Round 2/2:\nin /there")))

    with subscribed(heard.append):
        for line in [str(finished), f"{LINE_PREFIX}[", *lines]:
            Relay(reword=lambda text: text.replace("/there", "/here")).take(line)

    assert heard == sent
    assert [(r.levelname, r.message) for r in caplog.records] == [
        ("INFO", str(finished)),
        ("WARNING", "Round 2/2:\nin /here"),
    ]


def test_a_refusal_arrives_with_each_of_its_problems(output):
    problems, relay = ["One,\n  - with a list.", "Two."], Relay()

    for line in output(lambda: raise_all(problems)):
        relay.take(line)

    assert relay.failure.problems == problems
    assert relay.cause("Flower's words").startswith("2 problems")
