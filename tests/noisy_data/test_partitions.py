from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsift_base.errors import InputError
from noisy_data.synthesis import partitions
from noisy_data.synthesis.partitions import Partition, split

ALPHAS = st.sampled_from([1e-300, 0.001, 0.1, 1, 100, 1e308])


def assigned(partition, labels, classes, clients, seed=1):
    rng = np.random.RandomState(seed)
    return split(Partition.parse(partition), np.asarray(labels), classes, clients, rng)


def assert_accounted_for(parts, notes, total):
    used = np.concatenate(parts).tolist()
    assert len(set(used)) == len(used)
    assert set(used) <= set(range(total))
    assert all(len(part) for part in parts)
    reported = [int(note.split()[0]) for note in notes if "in no shard" in note]
    assert reported == ([total - len(used)] if len(used) < total else [])


@st.composite
def cases(draw):
    classes = draw(st.integers(1, 8))
    size = draw(st.integers(1, 150))
    labels = draw(st.lists(st.integers(0, classes - 1), min_size=size, max_size=size))
    return labels, classes, draw(st.integers(1, min(size, 20))), draw(st.integers(0, 2**32 - 1))


@pytest.mark.parametrize("kind", ["iid", "noniid-quantity", "noniid-labeldir", "noniid-#label"])
@given(case=cases(), data=st.data())
def test_each_sample_is_assigned_at_most_once_and_drops_are_reported(kind, case, data):
    labels, classes, clients, _ = case
    value = data.draw(st.integers(1, classes) if kind == "noniid-#label" else ALPHAS)
    partition = kind if kind == "iid" else f"{kind}={value}"

    with patch.object(partitions, "RETRY_WORK", 20_000):
        parts, notes = assigned(partition, *case)
        again, _ = assigned(partition, *case)

    assert len(parts) == clients
    assert_accounted_for(parts, notes, len(labels))
    assert len(labels) - sum(map(len, parts)) <= (0 if "label" in kind else clients)
    assert all(map(np.array_equal, parts, again))


@given(st.integers(1, 6), st.integers(6, 12), st.integers(0, 1000))
def test_a_client_holds_the_number_of_classes_asked_for(count, clients, seed):
    labels = np.arange(120) % 6

    parts, notes = assigned(f"noniid-#label={count}", labels, 6, clients, seed)

    assert [len(set(labels[part])) for part in parts] == [count] * clients
    assert notes == []


@pytest.mark.parametrize(
    ("partition", "size", "clients"),
    [("noniid-labeldir=0.01", 1000, 100), ("noniid-quantity=0.1", 60_000, 20)],
)
def test_hopeless_draws_end_in_a_reported_repair(partition, size, clients):
    parts, notes = assigned(partition, np.arange(size) % 10, 10, clients)

    assert_accounted_for(parts, notes, size)
    assert min(map(len, parts)) == 10
    assert "draws gave every client 10 samples" in notes[0]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("alpha", [0.2, 100])
@pytest.mark.parametrize("kind", ["noniid-labeldir", "noniid-quantity"])
def test_classes_of_one_sample_are_assigned_like_any_other(kind, alpha):
    for seed in range(10):
        assert_accounted_for(*assigned(f"{kind}={alpha}", [0] * 98 + [1, 2], 3, 2, seed), 100)


def test_classes_that_nobody_drew_are_placed_and_named():
    parts, notes = assigned("noniid-#label=2", np.arange(100) % 10, 10, 3)

    assert sorted(np.concatenate(parts)) == list(range(100))
    assert len(notes) >= 4
    for note in notes:
        label, client = int(note.split()[4][:-1]), int(note.split("client-")[1].split()[0])
        assert label in parts[client] % 10


def test_fifty_of_a_hundred_classes_lose_none_at_any_seed():
    repaired = 0
    for seed in range(60):
        parts, notes = assigned("noniid-#label=50", np.arange(2000) % 100, 100, 10, seed)
        assert sorted(np.concatenate(parts)) == list(range(2000))
        repaired += bool(notes)
    assert repaired > 0


@pytest.mark.parametrize(
    ("partition", "clients", "message"),
    [
        ("iid=3", 2, "takes no value"),
        ("noniid-labeldr=0.1", 2, "Did you mean 'noniid-labeldir=0.1'"),
        ("noniid-labeldir", 2, "number above 0"),
        ("noniid-quantity=-1", 2, "number above 0"),
        ("noniid-quantity=nan", 2, "number above 0"),
        ("noniid-label=1.5", 2, "whole number"),
        ("noniid-label=3", 2, "more classes than the data's 2"),
        ("iid", 5, "5 clients cannot share 4 samples"),
    ],
)
def test_impossible_partitions_are_refused(partition, clients, message):
    with pytest.raises(InputError, match=message):
        assigned(partition, [0, 1, 0, 1], 2, clients)


@pytest.mark.parametrize(
    "kind", ["noniid-quantity=0.5", "noniid-labeldir=0.1", "noniid-label=1", "noniid-labeldir=1e-9"]
)
def test_no_client_is_below_the_chosen_size(kind):
    labels = np.repeat(range(4), (300, 60, 30, 10))

    def smallest(wanted):
        partition = Partition.parse(kind).at_least(wanted)
        with patch.object(partitions, "RETRY_WORK", 300_000):
            parts, notes = split(partition, labels, 4, 5, np.random.RandomState(1))
        assert_accounted_for(parts, notes, 400)
        return min(map(len, parts))

    assert smallest(None) < 60 <= smallest(60)
    with pytest.raises(InputError, match="80 each at most, so lower --min-client-size"):
        smallest(81)


@pytest.mark.parametrize(("kind", "size"), [("iid", 0), ("column=site", 5)])
def test_a_smallest_size_that_cannot_apply_is_refused(kind, size):
    with pytest.raises(InputError, match="--min-client-size"):
        Partition.parse(kind).at_least(size)
