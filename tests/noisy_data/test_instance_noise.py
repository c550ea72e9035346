from dataclasses import replace

import numpy as np
import pytest
from scipy.special import softmax

import fedsift
from fedsift_base.errors import InputError
from noisy_data.synthesis import instance_noise
from noisy_data.synthesis.assignment import assign
from noisy_data.synthesis.recipe import Recipe
from tests.noisy_data.makers import labelled
from tests.support import patients, write_csv


def test_a_wrong_label_follows_the_softmax_of_the_projected_image(monkeypatch):
    monkeypatch.setattr(instance_noise, "VALUES_AT_ONCE", 4000)
    looks = np.array([[255, 255, 0, 0], [0, 51, 255, 255]], np.uint8)
    inputs = np.tile(looks, (5000, 1)).reshape(-1, 2, 2, 1)
    data = replace(labelled([1] * 10_000, 4), train_inputs=inputs)
    scores = looks / 255 @ np.random.RandomState(0).standard_normal((4, 4))
    scores[:, 1] = -np.inf

    wrong = instance_noise.wrong_labels(data, np.arange(10_000), np.random.RandomState(0))

    found = np.stack([np.bincount(wrong[look::2], minlength=4) / 5000 for look in (0, 1)])
    assert found == pytest.approx(softmax(scores, 1), abs=0.02)
    assert np.abs(found[0] - found[1]).max() > 0.2


@pytest.mark.parametrize("rate", [0, 0.4])
def test_it_flips_the_samples_that_symmetric_noise_flips(rate):
    data = labelled(np.arange(200) % 5, 5)

    def flips(kind):
        found = assign(Recipe.parse(2, noise=f"global-{kind}={rate}", samples=100), data)
        return np.concatenate(found.given) != data.train_labels[np.concatenate(found.parts)]

    assert flips("instance").sum() == 100 * rate
    assert np.array_equal(flips("instance"), flips("sym"))


def test_a_table_takes_it_and_text_does_not(tmp_path):
    rows = [row | {"note": f"seen on day {n}"} for n, row in enumerate(patients(100))]
    table = write_csv(tmp_path / "rows.csv", rows)
    recipe = {"label_column": "outcome", "clients": 1, "noise": "global-instance=0.25"}

    scene = fedsift.build(table, out=tmp_path / "a", ignore=["note"], **recipe)

    assert fedsift.inspect(scene).clients[0].flipped == 20
    with pytest.raises(InputError, match="needs images or a table, and this is text"):
        fedsift.build(table, out=tmp_path / "b", text_column="note", **recipe)
