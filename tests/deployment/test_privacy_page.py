"""docs/privacy.md must name all that leaves a client."""

from collections import defaultdict

import pytest

import fedsift
from fed_protocol import messages as m
from fedsift_base.registry import look_up
from noisy_learning.methods import METHODS
from strategies import STRATEGIES
from strategies.engine.lookup import built_in_operations
from tests.conftest import ROOT

PAGE = (ROOT / "docs" / "privacy.md").read_text()
ROWS = [line.split("|")[1:] for line in PAGE.splitlines()]


def sent_under(name):
    (sent,) = (row[1] for row in ROWS if row and f"`{name}`" in row[0])
    return sent


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_strategys_row_names_its_operations(strategy):
    operations = look_up("strategy", strategy, STRATEGIES).operations

    assert sent_under(strategy).strip() == ", ".join(f"`{each.name}`" for each in operations)


def declared_rows():
    variants = defaultdict(list)
    for operation in built_in_operations():
        variants[operation.name].append(operation)
    for name, (operation, *others) in variants.items():
        assert {each.discloses for each in others} <= {operation.discloses}
        covers = "All its samples" if operation.whole_shard else "A chunk"
        masked = "Yes" if any(each.summed for each in variants[name]) else "No"
        private = "Noised" if operation.noised else "DP-SGD" if operation.only_trains else "Refused"
        yield f"| `{name}` | {operation.discloses} | {covers} | {masked} | {private} |"


def test_the_table_of_operations_is_their_declarations():
    table = PAGE.partition("| Operation |")[2].partition("\n\n")[0].splitlines()[2:]

    assert sorted(table) == sorted(declared_rows())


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
    sizes.pop("moments", None)  # the model sets its size, and the shard does not
    assert max(sizes.values(), default=0) < min(
        c.size for c in fedsift.inspect(small_scene).clients
    )
