"""Noise from a user's flip map or transition matrix."""

import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fedsift_base.errors import InputError
from noisy_data.inspection import inspect_folder
from noisy_data.synthesis import transitions
from noisy_data.synthesis.assignment import assign
from noisy_data.synthesis.build import Recipe, write_scene
from noisy_data.synthesis.noise import Flipper
from tests.noisy_data.makers import labelled

CLASSES = ["cat", "dog", "sea_lion"]
LABELS = np.arange(300) % 3
DATA = labelled(LABELS, CLASSES)
COUNTS = [[60, 40, 0], [0, 100, 0], [25, 25, 50]]


@pytest.fixture
def confusion(tmp_path):
    def count(noise, text):
        path = tmp_path / "my, table.txt"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        assigned = assign(Recipe.parse(1, noise=noise.replace("FILE", str(path))), DATA)
        pairs = 3 * LABELS[assigned.parts[0]] + assigned.given[0]
        return np.bincount(pairs, minlength=9).reshape(3, 3).tolist()

    return count


def test_two_classes_swapped_at_rate_one_change_once(confusion):
    assert confusion("map=FILE,1", "cat,dog\ndog,cat") == [[0, 100, 0], [100, 0, 0], [0, 0, 100]]


@pytest.mark.parametrize(
    "text",
    [
        "sea_lion,cat",
        "2,0\n1,1",
        "2.0 0.0",
        "\ufeffFrom;To\r\n Sea Lion ; CAT \r\n;\r\n",
        "My flips,,\n\nto,note,from\ncat,whiskers,sea_lion\n",
        "# a comment\nsea_lion\tcat\t\n",
        '{"sea_lion": "cat"}',
        "sea\u00a0lion,\uff43at",
        '{"2": 0}',
        "sea_lion\tcat".encode("utf-16"),
        '[["sea_lion", 0]]',
        '[{"to": "cat", "from": "sea_lion"}]',
        '\ufeff{"sea_lion": "cat"}',
    ],
)
def test_a_maps_rate_applies_to_the_classes_it_moves(confusion, text):
    assert confusion("map=FILE,0.4", text) == [[100, 0, 0], [0, 100, 0], [40, 0, 60]]


@pytest.mark.parametrize(
    "text",
    [
        "0.6,0.4,0\n0,1,0\n0.25,0.25,0.5",
        "0,6;0,4;0\n0;1;0\n0,25;0,25;0,5",
        "6e-1 4e-1  0\n0 1 0\n.25 .25 .5",
        "Title\n60%,40%,\n,100%,\n25%,25%,50%",
        "0,1,2\n0.6,0.4,0\n0,1,0\n0.25,0.25,0.5",
        "dog,cat,sea_lion\n1,0,0\n0.4,0.6,0\n0.25,0.25,0.5",
        ",dog,sea_lion,cat\nsea_lion,0.25,0.5,0.25\ncat,0.4,0,0.6\ndog,1,0,0",
        "cat,dog,true,sea_lion\n0.6,0.4,cat,0\n0,1,dog,0\n0.25,0.25,sea_lion,0.5",
        "[[0.6, 0.4, 0], [0, 1, 0], [0.25, 0.25, 0.5]]",
        '{"dog": [0, 1, 0], "cat": [0.6, 0.4, 0], "sea_lion": [0.25, 0.25, 0.5]}',
        '{"cat": {"dog": 0.4, "cat": 0.6}, "2": {"cat": 0.25, "dog": 0.25, "sea_lion": 0.5}}',
    ],
)
def test_a_matrix_gives_exact_counts(confusion, text):
    assert confusion("matrix=FILE", text) == COUNTS


@given(st.lists(st.integers(0, 3), max_size=80), st.integers(0, 1000))
def test_every_count_is_within_one_of_its_probability(labels, seed):
    rng, labels = np.random.RandomState(seed), np.array(labels, dtype=np.int64)
    matrix = rng.dirichlet(np.ones(4), 4) * (1 - np.eye(4))
    matrix /= matrix.sum(axis=1, keepdims=True)

    noisy = Flipper(4, None, rng, random.Random(seed)).by_matrix(matrix, labels)

    counts = np.bincount(4 * labels + noisy, minlength=16).reshape(4, 4)
    assert np.abs(counts - matrix * counts.sum(axis=1, keepdims=True)).max() < 1
    assert not (noisy == labels).any()


@pytest.mark.parametrize(
    ("noise", "text", "message"),
    [
        ("map=FILE,1", "", "is empty"),
        ("map=FILE,1", "cat,dog\n\ndgo,cat", "line 3: 'dgo' .* Did you mean 'dog'"),
        ("map=FILE,1", "kat,dgo\ndog,cat", "line 1: 'kat' .* header must say"),
        ("map=FILE,1", "cat,dog\n#N/A,cat", "line 2: '#N/A'"),
        ("map=FILE,1", "cat,3", "index from 0 to 2"),
        ("map=FILE,1", "cat,-1", "index from 0 to 2"),
        ("map=FILE,1", "cat,dog\ndog", "line 2: expected a class and"),
        ("map=FILE,1", "cat,dog\ncat,sea_lion", "already flips elsewhere"),
        ("map=FILE,1", "cat,cat", "flips no class"),
        ("map=FILE,1", '{"cat": 1, "cat": 2}', "'cat' appears twice"),
        ("map=FILE,1", '{"cat": ', "as JSON"),
        ("map=FILE,1", "[1, 2]", "expected an object"),
        ("map=FILE,1", b"cat,\xff", "Save it as CSV in UTF-8"),
        ("map=FILE.absent,1", "", "Check the file in --noise"),
        ("matrix=FILE", "1,0\n0,1", r"2 row\(s\) of 2 cell\(s\), but the data has 3 classes"),
        ("matrix=FILE", "1,0,0\n0.5,0.4,0\n0,0,1", "line 2: the row adds up to 0.9"),
        ("matrix=FILE", "1,0,0\n1.5,-0.5,0\n0,0,1", "'1.5' is not a probability"),
        ("matrix=FILE", "1,0,0\nnan,1,0\n0,0,1", "'nan' is not a probability"),
        ("matrix=FILE", "cat,1,0,0\ncat,0,1,0\ndog,0,0,1", "'cat' appears twice"),
    ],
)
def test_a_faulty_table_is_refused_with_its_place(confusion, noise, text, message):
    with pytest.raises(InputError, match=message):
        confusion(noise, text)


def test_a_table_past_the_size_limit_is_refused(confusion, monkeypatch):
    monkeypatch.setattr(transitions, "MAX_TABLE_BYTES", 6)

    with pytest.raises(InputError, match="over the limit"):
        confusion("map=FILE,1", "cat,dog")


@pytest.mark.parametrize(
    ("noise", "text", "recorded"),
    [
        ("map=t.csv,0.4", "2,0", {"sea_lion": "cat"}),
        ("matrix=t.csv", "0,1,0\n0,1,0\n0,1,0", {name: [0, 1, 0] for name in CLASSES}),
    ],
)
def test_the_scene_records_the_tables_content(noise, text, recorded, tmp_path):
    (tmp_path / "t.csv").write_text(text)

    write_scene(DATA, Recipe.parse(noise=noise.replace("=", f"={tmp_path}/")), tmp_path / "scene")

    recipe = inspect_folder(tmp_path / "scene").recipe
    assert (recipe["noise"], recipe[noise.split("=")[0]]) == (noise, recorded)
