"""Fixed point, long sums, safe groups and wide steps."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fed_protocol.opening import Statistics, _digits_of
from fed_protocol.secure_aggregation.fixed_point import SCALE, TooLargeError, from_words, to_words
from fed_protocol.secure_aggregation.groups import is_safe, largest_safe
from fed_protocol.terms import Terms
from noisy_data.schema.input_types.base import Moments
from strategies.fedsgd.planner import cut, plan_wide_steps

NAMES = "abcdefghij"


def summed(values):
    words = [to_words([(np.asarray(each), 1.0)], len(values)) for each in values]
    return from_words(np.sum(words, axis=0))


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=20))
def test_a_sum_is_right_to_half_a_step_for_each_client(values):
    assert summed(values)[0] == pytest.approx(sum(values), abs=len(values) / SCALE / 2 + 1e-8)


def test_a_sum_never_wraps_around():
    assert summed([-6.8e9] * 10) == -6.8e10
    with pytest.raises(TooLargeError):
        summed([6.9e9] * 10)


@pytest.mark.parametrize(("centre", "spread"), [(0, 1), (-3e-12, 1e-13), (1.7e18, 1e9), (0.1, 0)])
def test_column_statistics_survive_at_any_magnitude(centre, spread):
    rng = np.random.default_rng(1)
    parts = [spread * rng.normal(shift, size=size) for shift, size in ((0, 50), (2, 20), (-1, 7))]
    digits = [_digits_of(Moments(len(p), centre + p.mean(), p.std())) for p in parts]
    digits.append(_digits_of(Moments(0, 0.0, 0.0)))

    (pooled,) = Statistics.pooled({"digits": summed(digits).reshape(1, 3, -1)})

    whole = np.concatenate(parts)
    assert pooled == pytest.approx((77, centre + whole.mean(), whole.std()), rel=1e-6, abs=0)


@pytest.mark.parametrize("release", ["[-1, 1, 1]", "[NaN, 1, 1]", "[1, 0, 1]", "[1, 1, -5]"])
def test_an_impossible_release_never_reaches_a_ledger(release):
    with pytest.raises(ValueError, match="impossible release"):
        Terms.model_validate_json(f'{{"plan": {{"train": {release}}}}}')


@given(st.lists(st.sets(st.sampled_from(NAMES), min_size=3), max_size=6), st.integers(2, 3))
def test_no_combination_of_opened_sums_isolates_a_client(wanted, smallest):
    released = set()
    for group in wanted:
        if kept := largest_safe(sorted(group), released, smallest):
            assert set(kept) <= group
            assert is_safe(kept, released, smallest)
            assert (set(kept) == group) == is_safe(group, released, smallest)
            released.add(frozenset(kept))

    assert all(len(a ^ b) >= smallest for a, b in itertools.combinations(released, 2))
    if rows := [[name in group for name in NAMES] for group in released]:
        rank = np.linalg.matrix_rank(np.array(rows, float))
        assert all(np.linalg.matrix_rank([*rows, one]) > rank for one in np.eye(len(NAMES)))


@given(st.lists(st.integers(1, 300), min_size=3, max_size=8), st.integers(1, 40))
def test_wide_steps_hold_enough_clients_and_every_sample_once(sizes, longest):
    chunks = {name: cut(name, size, 8) for name, size in zip(NAMES, sizes, strict=False)}

    steps = plan_wide_steps(chunks, 3, longest, np.random.default_rng(1))

    assert all(len({chunk.client for chunk in step}) == len(step) >= 3 for step in steps)
    used = [(c.client, c.start + n) for step in steps for c in step for n in range(c.size)]
    assert len(set(used)) == len(used) == sum(sizes)
