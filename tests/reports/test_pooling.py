from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsift.reports.loading import SceneFacts
from fedsift.reports.pooling import sections_of
from tests.reports.writers import facts, labels, made_run, section_of


def test_seeds_are_pooled_wherever_they_were_computed():
    section = section_of(
        made_run([0.1, 0.1, *[0.5] * 10], seed=1, workers=2, grid="flower"),
        made_run([0.9, 0.1, *[0.6] * 10], seed=2, device="cpu", window=5, norm="group"),
        made_run([0.1, 0.1, *[0.7] * 10], seed=3, tensorboard=True, horizon=4),
    )

    (pool,) = section.pools
    assert pool.estimate() == pytest.approx((0.6, 0.1))
    assert pool.estimate("accuracy_best").mean == pytest.approx(0.7)


@pytest.mark.parametrize(
    ("both", "change", "label"),
    [
        ({}, {"lr": 0.05}, "lr=0.05"),
        ({}, {"accuracies": [0.5] * 3}, "rounds=3"),
        ({}, {"init_weights": "/a/w.safetensors"}, "init-weights=w.safetensors"),
        ({"method": "gce"}, {"method_options": "q=0.5"}, "q=0.5"),
        ({"method": "gce"}, {"horizon": 1}, "first-planned=1"),
        ({"strategy": "chunked"}, {"window": 5}, "window=5"),
        ({"model": "resnet18"}, {"norm": "group"}, "norm=group"),
        ({}, {"scene": facts(clients=5)}, "clients=5"),
        ({}, {"scene": facts(samples=100)}, "samples=100"),
        ({}, {"scene": facts(split_on="corrupted")}, "split-on=corrupted"),
        ({"scene": facts(map={"0": "1"})}, {"scene": facts(map={"0": "2"})}, "noise-table="),
        ({}, {"scene": facts().model_copy(update={"checksum": "edited"})}, "data=edited"),
        ({}, {"seed": 1}, "repeat=2"),
    ],
)
def test_anything_else_keeps_runs_apart_and_is_in_the_label(both, change, label):
    section = section_of(made_run(**both), made_run(**{"seed": 2, **both, **change}))

    assert len(set(labels(section))) == 2
    assert any(label in each for each in labels(section))


def test_two_sources_of_a_data_set_are_kept_apart_but_not_two_draws_of_ones_own():
    def pools(dataset):
        scenes = [SceneFacts(facts(dataset, seed=n), test=f"test-{n}") for n in (1, 2)]
        runs = [replace(made_run(scene=each.inspection), scene=each) for each in scenes]
        return labels(section_of(*runs))

    assert pools("cifar10") == ["test-set=test-1", "test-set=test-2"]
    assert pools("table") == [""]


def test_a_label_shows_a_methods_own_schedule_but_not_its_usual_options():
    section = section_of(
        made_run(method="sift", lr=0.05, strategy="chunked"),
        made_run(method="gce", method_options="q=0.7"),
        made_run(method="ce"),
    )

    assert labels(section) == [
        "weighted-fedavg, ce",
        "weighted-fedavg, gce",
        "chunked, sift, lr=0.05",
    ]
    assert (section.usual["lr"], section.usual["gce q"]) == ("0.01", "0.7")


def test_unfinished_runs_and_other_data_sets_have_sections_of_their_own():
    runs = [made_run(rounds=9, seed=2), made_run(), made_run(scene=facts("cifar10"))]

    found = [(each.dataset, each.is_finished, each.usual["rounds"]) for each in sections_of(runs)]

    assert found == [("cifar10", True, "2"), ("mnist", True, "2"), ("mnist", False, "2 of 9")]


CHOICES = {
    "strategy": ["fedavg", "chunked"],
    "method": ["ce", "gce"],
    "method_options": ["", "mixup=1.0"],
    "lr": [0.01, 0.1, 0.2],
    "window": [2, 3],
    "seed": [1, 2],
    "scene": [facts(), facts(noise="global-sym=0.4"), facts(clients=2)],
}
SOME_RUNS = st.fixed_dictionaries({key: st.sampled_from(own) for key, own in CHOICES.items()})


@given(st.lists(SOME_RUNS, min_size=1, max_size=8))
def test_no_two_pools_share_a_label(settings):
    section = section_of(*(made_run(**each) for each in settings))

    assert len(set(labels(section))) == len(section.pools)
    assert sum(len(pool.runs) for pool in section.pools) == len(settings)
