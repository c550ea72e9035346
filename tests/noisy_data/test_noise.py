import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsift_base.errors import InputError
from noisy_data.synthesis.assignment import assign
from noisy_data.synthesis.noise import next_classes
from noisy_data.synthesis.recipe import Recipe
from tests.noisy_data.makers import labelled

LABELS = st.lists(st.integers(0, 5), min_size=6, max_size=120).map(np.array)
RATES, SEEDS = st.floats(0, 1), st.integers(0, 2**32 - 1)
SYMMETRY = st.sampled_from(["sym", "asym"])
EVEN = np.arange(1000) % 10


def true_and_given(assigned, labels):
    return labels[np.concatenate(assigned.parts)], np.concatenate(assigned.given)


@given(LABELS, SYMMETRY, RATES, SEEDS, st.sampled_from(["clean", "corrupted"]))
def test_globalized_noise_changes_an_exact_count(labels, symmetry, rate, seed, split_on):
    recipe = Recipe.parse(3, "noniid-label=2", f"global-{symmetry}={rate}", split_on, seed)

    true, noisy = true_and_given(assign(recipe, labelled(labels, 6)), labels)

    changed = true != noisy
    assert changed.sum() == int(rate * len(labels))
    assert set(noisy) <= set(range(6))
    if symmetry == "asym":
        assert np.array_equal(noisy[changed], (true[changed] + 1) % 6)


@given(LABELS, SYMMETRY, st.lists(RATES, min_size=2, max_size=2).map(sorted), SEEDS)
def test_localized_noise_is_exact_and_stays_in_a_clients_classes(labels, symmetry, bounds, seed):
    noise = f"local-{symmetry}={bounds[0]},{bounds[1]}"

    assigned = assign(Recipe.parse(3, "noniid-label=3", noise, seed=seed), labelled(labels, 6))

    for client, (part, noisy) in enumerate(zip(assigned.parts, assigned.given, strict=True)):
        assert (labels[part] != noisy).sum() == int(assigned.rates[client] * len(part))
        assert set(noisy) <= set(labels[part])
        if len(set(labels[part])) > 1:
            assert bounds[0] <= assigned.rates[client] <= bounds[1]
        else:
            assert assigned.rates[client] == 0
            assert f"client-{client}" in assigned.notes[-1]


@given(st.integers(0, 10), SYMMETRY, SEEDS)
def test_a_share_of_clients_is_noisy_and_the_rest_are_clean(noisy_clients, symmetry, seed):
    recipe = Recipe.parse(10, "iid", f"share-{symmetry}={noisy_clients / 10},0.3,0.5", seed=seed)

    assigned = assign(recipe, labelled(EVEN))

    flips = [
        (EVEN[p] != noisy).sum() for p, noisy in zip(assigned.parts, assigned.given, strict=True)
    ]
    assert flips == [int(rate * 100) for rate in assigned.rates]
    assert sum(30 <= count <= 50 for count in flips) == noisy_clients
    assert flips.count(0) == 10 - noisy_clients


def test_a_noisy_share_gets_labels_from_outside_its_own_classes():
    sym, asym = (
        assign(Recipe.parse(10, "noniid-label=1", f"share-{symmetry}=1,1,1"), labelled(EVEN))
        for symmetry in ("sym", "asym")
    )

    assert set(sym.given[4]) == set(range(10)) - {4}
    assert set(asym.given[4]) == {5}


def test_a_share_that_rounds_to_no_client_is_reported():
    assigned = assign(Recipe.parse(2, "iid", "share-sym=0.1,0.3,0.5"), labelled(EVEN))

    assert "rounds to none" in assigned.notes[0]


@pytest.mark.parametrize(("rate", "flips"), [(0, 0), (0.5, 500), (1, 1000)])
def test_a_thousand_labels_get_exactly_their_share_of_flips(rate, flips):
    assigned = assign(Recipe.parse(noise=f"global-sym={rate}"), labelled(EVEN))

    assert np.not_equal(*true_and_given(assigned, EVEN)).sum() == flips


@given(SEEDS)
def test_the_split_follows_the_labels_that_split_on_names(seed):
    clean, corrupted = (
        assign(Recipe.parse(10, "noniid-label=1", "global-sym=0.5", split_on, seed), labelled(EVEN))
        for split_on in ("clean", "corrupted")
    )

    for client in range(10):
        assert set(EVEN[clean.parts[client]]) == set(corrupted.given[client]) == {client}
        assert len(set(clean.given[client])) > 1
        assert len(set(EVEN[corrupted.parts[client]])) > 1


@pytest.mark.parametrize(
    ("classes", "block", "following"),
    [([1, 3, 4, 9], None, [3, 4, 9, 1]), ([0, 3, 7, 12, 13], 5, [3, 0, 12, 13, 12])],
)
def test_asymmetric_flips_go_to_the_next_class_held(classes, block, following):
    assert next_classes(np.array(classes), block).tolist() == following


def test_localized_asymmetric_noise_uses_the_data_sets_blocks():
    labels = np.array([0, 3, 7, 12, 13])

    assigned = assign(Recipe.parse(1, "iid", "local-asym=1,1"), labelled(labels, 100, asym_block=5))

    pairs = dict(zip(*true_and_given(assigned, labels), strict=True))
    assert pairs == {0: 3, 3: 0, 7: 12, 12: 13, 13: 12}


@given(st.integers(1, 1000), SEEDS)
def test_samples_takes_a_subset_and_then_counts_flips_within_it(samples, seed):
    recipe = Recipe.parse(1, "iid", "global-asym=0.5", seed=seed, samples=samples)

    assigned = assign(recipe, labelled(EVEN))

    assert len(set(assigned.parts[0])) == samples == assigned.recipe["samples"]
    assert np.not_equal(*true_and_given(assigned, EVEN)).sum() == samples // 2


def test_the_subset_depends_on_the_seed_alone():
    def subset(**settings):
        parts = assign(Recipe.parse(samples=100, **settings), labelled(EVEN)).parts
        return set(np.concatenate(parts))

    assert subset() == subset(clients=4, noise="local-sym=0.1,0.2")
    assert len(subset() & subset(seed=2)) < 30


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"noise": "global-sym=-0.2"}, "between 0 and 1"),
        ({"noise": "global-sym=1.5"}, "between 0 and 1"),
        ({"noise": "global-sym=nan"}, "between 0 and 1"),
        ({"noise": "share-sym=6,0.3,0.5"}, "between 0 and 1"),
        ({"noise": "local-sym=0.5,0.3"}, "minimum is above the maximum"),
        ({"noise": "share-sym=0.1,0.5,0.3"}, "minimum is above the maximum"),
        ({"noise": "local-sym=0.3"}, "like local-sym=0.3,0.5"),
        ({"noise": "clean=0"}, "like clean"),
        ({"noise": "real="}, "like real"),
        ({"noise": "map=0.4"}, "like map=FILE,0.4"),
        ({"noise": "map=flips.csv"}, "like map=FILE,0.4"),
        ({"noise": "matrix"}, "like matrix=FILE"),
        ({"noise": "globl-sym=0.4"}, "Did you mean 'global-sym"),
        ({"noise": "real"}, "toy has no real label noise"),
        ({"noise": "local-sym=0,1", "split_on": "corrupted"}, "Use --split-on clean"),
        ({"noise": "share-sym=1,0,1", "split_on": "corrupted"}, "Use --split-on clean"),
        ({"samples": 9}, "--samples must be at least one for each client"),
        ({"samples": 1001}, "--samples asks for 1,001, but toy offers 1,000"),
        ({"clients": 10_001}, "--clients must be from 1 to 10,000"),
        ({"clients": 0, "seed": -1, "split_on": "x", "noise": "y", "partition": "z"}, "5 problems"),
    ],
)
def test_bad_settings_are_refused(settings, message):
    with pytest.raises(InputError, match=message):
        assign(Recipe.parse(**settings), labelled(EVEN))


def test_data_of_one_class_cannot_be_flipped():
    with pytest.raises(InputError, match="one class"):
        assign(Recipe.parse(1, noise="global-sym=0.5"), labelled([0, 0], 1))
