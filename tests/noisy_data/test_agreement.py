import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from noisy_data.csv_out import as_text, from_text
from noisy_data.schema.agreement import differences, mismatches, pooled, shareable
from noisy_data.schema.columns import Encoder, describe_column
from noisy_data.schema.doubts import doubts
from noisy_data.schema.task import Task
from noisy_data.storage.shard import Part, open_shard, write_shard

NAN = float("nan")


def images(*classes, shape=(8, 8, 1), mean=0.5, std=0.2, fixed=False):
    classes = classes or ("cat", "dog")
    scaling = {"mean": (mean,), "std": (std,)}
    return Task(dataset="images", classes=classes, shape=shape, fixed_classes=fixed, **scaling)


def numbers(name, *cells):
    return describe_column(name, np.array(cells, float), None)


def categories(name, *names):
    return describe_column(name, np.arange(len(names), dtype=float), names)


def table(*columns):
    return Task.of_table(("cat", "dog"), columns)


def test_classes_and_pixel_statistics_are_pooled():
    tasks = [images("dog", "cat", mean=0, std=1), images("Cat", "bird", mean=4, std=1)]

    task = pooled(tasks, [100, 300])

    assert (task.classes, task.mean, task.std) == (("dog", "cat", "bird"), (3.0,), (2.0,))
    assert [differences(own, task) for own in tasks] == [[], []]


@given(st.lists(st.lists(st.integers(-999, 999), min_size=1), min_size=1, max_size=4))
def test_a_pooled_column_is_that_of_all_cells_together(parts):
    (column,) = pooled([table(numbers("x", NAN, *part)) for part in parts], [1]).columns

    cells = np.concatenate(parts)
    assert (column.count, column.mean, column.std) == pytest.approx(
        (len(cells), cells.mean(), cells.std()), abs=1e-9
    )


AGE, SEX = numbers("age", 30, 50), categories("sex", "f", "m")


@pytest.mark.parametrize(
    ("usual", "odd", "said"),
    [
        (images(), images(shape=(6, 9, 1)), "has grey images, 9 wide and 6 high, but b has grey"),
        (images(), images(shape=(8, 8, 3)), "has colour images, 8 wide and 8 high, but b has"),
        (images(), table(AGE), "has a table, but b has grey images"),
        (images(fixed=True), images("cat", "cow"), "has the class(es) 'cow', which b has not"),
        (images(fixed=True), images("cat", fixed=True), "has a class list without 'dog', which b"),
        (table(AGE, SEX), table(AGE), "lacks the column(s) 'sex', which b has"),
        (table(AGE), table(AGE, SEX), "has the column(s) 'sex', which b has not"),
        (table(SEX), table(numbers("sex", 1, 2)), "has numbers in the column 'sex', but b has cat"),
    ],
)
def test_the_odd_one_out_is_named_with_its_difference(usual, odd, said):
    (found,) = mismatches({"a": odd, "b": usual, "c": usual})

    assert found.startswith(f"a {said}")
    assert len(differences(odd, usual)) == 1


def test_a_standard_party_outweighs_the_majority():
    found = mismatches({"test": images("cat"), "a": images(), "b": images()}, "test")

    assert [text[:2] for text in found] == ["a ", "b "]


def test_order_case_a_lacking_class_and_an_empty_column_are_no_mismatch():
    empty = table(numbers("SEX ", NAN), numbers("Age", 40))

    assert mismatches({"a": images("Dog"), "b": images("dog", "cat", fixed=True)}) == []
    assert mismatches({"a": empty, "b": table(AGE, SEX)}) == []
    assert pooled([empty, table(AGE, SEX)], [1, 2]).columns[0] == SEX


def test_a_lone_class_and_another_unit_are_doubted():
    kilos, grams = table(numbers("w", 60, 90)), table(numbers("w", 60_000, 90_000))

    assert (
        "Only b has the class(es) 'dgo'"
        in doubts({"a": images(), "b": images("cat", "dgo")})[1].message
    )
    assert "same unit" in doubts({"a": kilos, "b": grams})[0].message
    assert doubts({"a": kilos, "b": table(numbers("w", 80, 120))}) == []


@pytest.mark.parametrize(("fewest", "shared", "mean"), [(2, ("a", "b"), 8), (3, ("a",), 0)])
def test_nothing_is_shared_that_stands_for_too_few_rows(fewest, shared, mean, tmp_path):
    values = np.array([[0, 0, 0, 1, 1, 2, NAN], [7, 9, *[NAN] * 5]]).T
    task = table(describe_column("c", values[:, 0], "abc"), numbers("n", *values[:, 1]))
    write_shard(tmp_path, task, Part(values, np.zeros(7, int), np.arange(7)))

    category, number = shareable(open_shard(tmp_path), fewest).columns

    assert (category.categories, number.mean) == (shared, mean)


def test_rows_become_the_agreed_features():
    own = categories("Sex", "x", "M"), numbers("stray", 1), numbers("age", 0)
    rows = np.array([[1, 5, 60], [0, 5, NAN], [NAN, 5, 1e9]])

    assert Encoder(own, (AGE, SEX))(rows).tolist() == [
        [2, 0, 0, 1, 0],
        [0, 1, 0, 0, 1],
        [10, 0, 0, 0, 1],
    ]


def test_a_column_of_another_kind_or_without_a_scale_gives_nothing():
    own = numbers("sex", 7), categories("age", "old"), numbers("rare", 9)
    agreed = AGE, SEX, numbers("rare", NAN)

    assert Encoder(own, agreed)(np.array([[7.0, 0, 9]])).tolist() == [[0, 1, 0, 0, 1, 0, 0]]


@given(st.text("='+-@\t 1a"))
def test_text_for_a_spreadsheet_comes_back_and_is_no_formula(text):
    cell = as_text(text)

    assert from_text(cell) == text
    assert not cell.lstrip().startswith(tuple("=+-@")) or cell.strip("1") == "-"
