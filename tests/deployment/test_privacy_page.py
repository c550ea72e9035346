"""docs/privacy.md must name all that leaves a client."""

import pytest

import fedsift
from fed_protocol import messages as m
from fedsift_base.registry import look_up
from noisy_learning.methods import METHODS
from strategies import STRATEGIES
from strategies.engine.lookup import built_in_operations
from tests.conftest import ROOT

ROWS = [line.split("|")[1:] for line in (ROOT / "docs" / "privacy.md").read_text().splitlines()]


def sent_under(name):
    (sent,) = (row[1] for row in ROWS if row and f"`{name}`" in row[0])
    return sent


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_strategys_row_names_its_operations(strategy):
    operations = look_up("strategy", strategy, STRATEGIES).operations

    assert sent_under(strategy).strip() == ", ".join(f"`{each.name}`" for each in operations)


def test_the_table_of_operations_is_their_declarations():
    for operation in built_in_operations():
        covers = "All its samples" if operation.whole_shard else "A chunk"
        assert [f" `{operation.name}` ", f" {operation.discloses} ", f" {covers} ", ""] in ROWS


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
