import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from strategies.fedsgd.planner import cut, plan_steps

SIZES = st.lists(st.integers(1, 400), min_size=1, max_size=12)
ORDERS = st.sampled_from(["spread", "paper"])


def plan(sizes, chunk, window, order, epochs=1, seed=0):
    chunks = {str(k): cut(str(k), size, chunk, epochs) for k, size in enumerate(sizes, 1)}
    return plan_steps(chunks, window, order, np.random.default_rng(seed))


def test_the_papers_example():
    steps = plan([200, 100, 50, 50], chunk=100 // 2, window=2, order="paper")

    assert ["".join(chunk.client for chunk in step) for step in steps] == ["12", "12", "13", "14"]
    assert {chunk.size for step in steps for chunk in step} == {50}


def test_a_short_tail_joins_the_chunk_before_it():
    assert [chunk.size for chunk in cut("a", 149, 50)] == [50, 99]
    assert [chunk.size for chunk in cut("a", 10, 50)] == [10]


@given(SIZES, st.integers(1, 64), st.integers(1, 12), ORDERS, st.integers(1, 3), st.integers(0, 9))
def test_each_sample_comes_once_a_pass_and_in_order(sizes, chunk, window, order, epochs, seed):
    steps = plan(sizes, chunk, window, order, epochs, seed)

    for step in steps:
        assert 1 <= len({chunk.client for chunk in step}) == len(step) <= window
    for client, size in enumerate(sizes, 1):
        own = [c for step in steps for c in step if c.client == str(client)]
        seen = [(c.epoch, i) for c in own for i in range(c.start, c.start + c.size)]
        assert seen == [(epoch, i) for epoch in range(epochs) for i in range(size)]
        assert all(min(chunk, size) <= c.size < 2 * chunk for c in own)


@given(SIZES, st.integers(1, 64), st.integers(1, 12), st.integers(0, 9))
def test_spread_takes_the_fewest_steps(sizes, chunk, window, seed):
    counts = [max(1, size // chunk) for size in sizes]

    steps = plan(sizes, chunk, window, "spread", seed=seed)

    assert len(steps) == max(math.ceil(sum(counts) / window), *counts)


@given(st.lists(st.integers(20, 400), min_size=2, max_size=10), st.integers(1, 4))
def test_spread_has_every_client_in_each_quarter_of_the_round(sizes, window):
    steps = plan(sizes, 1, window, "spread")

    for quarter in np.array_split(np.arange(len(steps)), 4):
        assert len({chunk.client for i in quarter for chunk in steps[i]}) == len(sizes)
