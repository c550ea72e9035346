"""docs/privacy.md must name all that leaves a client."""

import pytest

import fedsift
from fed_protocol import messages as m
from noisy_learning.methods import METHODS
from strategies import STRATEGIES
from tests.conftest import ROOT

ROWS = [line.split("|")[1:] for line in (ROOT / "docs" / "privacy.md").read_text().splitlines()]


def sent_under(name):
    (sent,) = (row[1] for row in ROWS if row and f"`{name}`" in row[0])
    return sent


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_every_strategy_has_a_row(strategy):
    assert sent_under(strategy).strip()


@pytest.mark.parametrize("method", METHODS)
def test_a_method_sends_only_listed_aggregates(method, small_scene, train, monkeypatch):
    def noting(message):
        notes = read_notes(message)
        if message.metadata.reply_to_message_id:
            sizes.update({name: array.size for name, array in notes.items()})
        return notes

    sizes, read_notes = {}, m.read_notes
    monkeypatch.setattr(m, "read_notes", noting)

    train(method=method, rounds=6, lr=0.05, workers=1)

    listed = sent_under(method)
    assert [name for name in sizes if f"`{name}`" not in listed] == []
    assert bool(sizes) == (listed.strip() != "Nothing")
    assert max(sizes.values(), default=0) < min(
        c.size for c in fedsift.inspect(small_scene).clients
    )
