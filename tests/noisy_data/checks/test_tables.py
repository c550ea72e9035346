import numpy as np
import pytest
from sklearn import datasets

import fedsift
from noisy_data.checks import rows as row_checks
from noisy_data.checks import samples
from noisy_data.schema.agreement import pooled
from noisy_data.schema.columns import Encoder, describe_column
from noisy_data.schema.task import Task
from tests.support import patients, write_csv


def table(values, labels=None):
    labels = np.random.default_rng(9).integers(2, size=len(values)) if labels is None else labels
    return [
        {**{f"c{n}": cell for n, cell in enumerate(row)}, "label": label}
        for row, label in zip(np.asarray(values).tolist(), labels, strict=True)
    ]


def measurements(count, columns=6):
    return np.random.default_rng(0).normal(50, 10, (count, columns)).round(3)


@pytest.mark.parametrize("name", ["iris", "wine", "breast_cancer"])
def test_well_known_tables_draw_no_warning(name, warned):
    assert warned(table(*getattr(datasets, f"load_{name}")(return_X_y=True)), holdout=0.2) == {}


def test_rows_that_agree_by_nature_are_no_duplicates(warned):
    rng = np.random.default_rng(0)
    survey = (rng.normal(3, 1.5, (1000, 1)) + rng.normal(0, 0.4, (1000, 20))).round().clip(1, 5)
    sparse = measurements(500) * (rng.random((500, 1)) < 0.9)

    assert warned(patients(1000), holdout=0.2) == {}
    assert warned(table(survey)) == {}
    assert warned(table(sparse)) == {}


def test_copied_rows_are_named(warned, monkeypatch):
    monkeypatch.setattr(samples, "BLOCK_BYTES", 1000)
    rows = table(measurements(200))
    rows[3]["c1"] = ""

    found = warned([*rows, rows[3], rows[5] | {"label": 1 - rows[5]["label"]}])

    assert found["duplicates"] == ["'4' and '201' are the same row. Keep only one."]
    assert found["conflicting-duplicates"][0].startswith("'6' and '202' are the same row under")


def test_of_a_large_table_a_share_is_compared_with_copies_kept_together(warned, monkeypatch):
    monkeypatch.setattr(row_checks, "MOST_HASHED", 100)

    assert 30 < len(warned(table(measurements(200)) * 2)["duplicates"]) < 70


def test_shards_meet_their_test_shard_by_the_names_of_columns_and_categories(tmp_path):
    rows = [row | {"ward": "abc"[n % 3]} for n, row in enumerate(table(measurements(100)))]
    turned = [dict(reversed(row.items())) for row in rows[59:] if row["ward"] != "a"]
    for name, own in {"north": rows[:60], "test": turned}.items():
        fedsift.import_data(write_csv(tmp_path / "t.csv", own), out=tmp_path / "all" / name)

    (found,) = fedsift.inspect(tmp_path / "all").warnings

    assert found.message.startswith("'60' (north) and '1' (test) are the same row")


def test_a_patients_near_equal_rows_across_the_holdout_are_noticed(warned):
    values = measurements(100).repeat(5, axis=0) + np.random.default_rng(1).normal(0, 0.3, (500, 6))

    (message,) = warned(table(values), holdout=0.2)["holdout-overlap"]

    assert "(held out)" in message
    assert "--group-column" in message


@pytest.mark.parametrize(
    "leak",
    [
        lambda ill, n: int(ill),
        lambda ill, n: "treated" if ill != (n % 50 == 0) else "sent home",
        lambda ill, n: 10 * ill + n / 1000,
        lambda ill, n: n % 7 + 0.5 if ill else "",
        lambda ill, n: f"code {2 * (n % 15) + ill}",
    ],
    ids=["copy", "with slips", "measure", "filled if ill", "finer code"],
)
def test_a_column_that_gives_the_label_away_is_named(leak, warned):
    rows = [r | {"after": leak(r["outcome"] == "ill", n)} for n, r in enumerate(patients(300))]

    (message,) = warned(rows)["label-leak"]

    assert "'after'" in message


def test_a_rare_label_is_not_leaked_by_a_column_that_is_mostly_zero(warned):
    rng = np.random.default_rng(0)
    values = measurements(2000) * (rng.random((2000, 6)) < 0.05)

    assert "label-leak" not in warned(table(values, (rng.random(2000) < 0.02).astype(int)))


def test_constant_columns_are_named_but_not_a_tick_box(warned):
    more = {"dose": 0.1, "ward": "B", "notes": ""}
    rows = [row | more | {"ticked": (n % 3 == 0 and 1) or ""} for n, row in enumerate(patients(90))]

    dose, ward, notes = warned(rows)["constant-column"]

    assert "'dose' is 0.1 in every row" in dose
    assert "'ward' is 'B' in every row" in ward
    assert "'notes' is empty in every row" in notes


def test_a_constant_column_moves_no_feature_even_after_pooling():
    own = [describe_column("dose", np.full(size, 0.1), None) for size in (30, 70, 333)]
    (agreed,) = pooled([Task.of_table("ab", [column]) for column in own], [1] * 3).columns

    assert len({column.mean for column in own}) > 1
    for column in (*own, agreed):
        assert column.std == 0
        assert not Encoder([column], [column])(np.array([[0.1], [0.0999], [7]])).any()


def test_a_model_that_was_stored_with_a_rounding_error_is_fed_what_it_was_trained_on():
    cells = np.full(30, 0.1)
    column = describe_column("dose", cells, None).model_copy(update={"std": cells.std()})
    trained_on = (0.1 - column.mean) / column.std

    features = Encoder([column], [column])(np.array([[0.1], [0.0999]]))

    assert abs(trained_on) == 1
    assert features[:, 0].tolist() == [trained_on] * 2


def test_a_stray_value_is_named_but_not_a_long_tail(warned):
    rng = np.random.default_rng(0)
    rows = [row | {"income": rng.lognormal(10, 1.2)} for row in patients(2000)]
    rows[7]["age"] = rows[9]["age"] = 999

    (message,) = warned(rows)["outliers"]

    assert "'age' is 999 in '00007' and '00009', far from the usual 20 to 89" in message


def test_a_class_of_one_sample_is_named_with_the_likely_one(warned):
    labels = ["healthy", "ill"] * 12 + ["hea"]

    (message,) = warned(table(measurements(25), labels))["rare-class"]

    assert "'hea' has only one sample: '25'. If it should be 'healthy'" in message
    assert warned(table(measurements(3), ["a", "b", "a"])) == {}


def at_sites(change):
    return [row | change(row) if row["site"] == "site 0" else row for row in patients(400)]


@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (lambda row: {"weight": row["weight"] and row["weight"] * 1000}, "site-units"),
        (lambda row: {"weight": row["weight"] and row["weight"] * 2.2}, "site-units"),
        (lambda row: {"age": row["age"] * 12}, "site-units"),
        (lambda row: {"weight": 0}, "constant-column"),
    ],
    ids=["grams", "pounds", "months", "zero"],
)
def test_the_odd_site_is_named_alike_in_a_scene_a_table_and_a_folder(
    change, kind, warned, tmp_path, caplog
):
    rows = at_sites(change)
    test = write_csv(tmp_path / "test.csv", patients(40, seed=2))
    for site in ("site 0", "site 1", "site 2"):
        own = write_csv(tmp_path / "own.csv", [row for row in rows if row["site"] == site])
        fedsift.import_data(own, ignore=["site"], out=tmp_path / "shards" / site)

    (message,) = warned(rows, fedsift.build, partition="column=site", test=test)[kind]

    assert " at site 0, but " in message
    assert message in caplog.text
    assert warned(rows)[kind] == [message]
    assert message in [each.message for each in fedsift.inspect(tmp_path / "shards").warnings]


def test_sites_whose_patients_differ_draw_no_warning(warned):
    rows = at_sites(lambda row: {"age": row["age"] + 20})
    rows = [
        row | {"rare": int(n % 100 == 1 and row["site"] != "site 0")} for n, row in enumerate(rows)
    ]

    assert warned(rows, fedsift.build, partition="column=site") == {}


def test_hearts_zero_cholesterol_is_named_with_its_site(warned, real_data):
    heart = real_data / "heart" / "heart.csv"

    for found in (warned(heart), warned(heart, fedsift.build, partition="column=site")):
        (message,) = found["constant-column"]
        assert "'chol' is 0 in every filled row at switzerland" in message
        assert not {"site-units", "label-leak"} & set(found)
