from collections import Counter
from dataclasses import replace

import pytest

from fedsift.reports.csv_files import csv_files
from fedsift.reports.paper import compare, published
from fedsift.reports.robustness import level_of
from fedsift.reports.tables import tables_of
from fedsift.sweeps.grid import find_file, read_grid
from noisy_data.synthesis.recipe import Recipe
from tests.reports.writers import PAPER, facts, made_run, rows_of, section_of

LABEL, DIRICHLET = "noniid-#label=3", "noniid-labeldir=0.1"


@pytest.fixture(scope="module")
def table_8():
    """Runs whose last ten rounds swing about the paper's means, after a higher peak."""
    runs = [
        made_run(
            [0.99, 0.1, *(each.accuracy.mean + swing for swing in [0.02, -0.02] * 5)],
            facts("cifar10", each.partition, each.noise),
        )
        for each in published()
        if each.table == 8
    ]
    section = section_of(*runs)
    return {
        name: rows_of(csv) for name, csv in csv_files([section], compare(section.pools)).items()
    }


def column(rows, name, partition, noise):
    own = (row for row in rows if row["partition"] == partition and row["noise"].startswith(noise))
    return [float(row[name]) for row in own]


def test_last_10_gives_table_8(table_8):
    rows = table_8["results.csv"]

    assert column(rows, "accuracy_last10", "iid", ("clean", "global-sym")) == pytest.approx(
        [0.9082, 0.8586, 0.8073, 0.7392, 0.6496, 0.5354, 0.3988, 0.2631]
    )
    assert {(row["accuracy_best"], row["paper_table"]) for row in rows} == {("0.99", "8")}


@pytest.mark.parametrize(
    ("partition", "noise", "expected"),
    [
        ("iid", "global-sym", [0.496, 0.513, 0.681, 0.896, 1.142, 1.366, 1.357]),
        (LABEL, "global-sym", [1.369, 1.017, 0.867, 0.752, 0.678, 0.567, 0.511]),
        (DIRICHLET, "global-asym", [1.340, 1.047, 0.767, 0.517, 0.474, 0.528]),
    ],
)
def test_sensitivity_is_what_table_8_implies(partition, noise, expected, table_8):
    found = column(table_8["sensitivity.csv"], "sensitivity", partition, noise)

    assert found == pytest.approx(expected)


def test_the_drop_ratio_is_what_table_8_implies(table_8):
    def drops(partition, noise):
        return column(table_8["results.csv"], "drop_ratio", partition, noise)

    assert drops(LABEL, "clean") == pytest.approx([0.1952], abs=1e-4)
    assert drops(DIRICHLET, "global-sym=0.4") == pytest.approx([0.5314], abs=1e-4)
    # The paper remarks that at 0.6 the skewed partitions beat IID.
    expected = [0.2698, 0.3077, 0.2895, 0.2382, 0.1110, -0.1256]
    assert drops(LABEL, "global-asym") == pytest.approx(expected, abs=1e-4)


def test_nothing_is_derived_from_runs_that_differ_in_more():
    section = section_of(
        made_run(),
        made_run(scene=facts(noise="global-sym=0.4"), lr=0.1),
        made_run(scene=facts(partition=LABEL), lr=0.2),
    )

    sheets = csv_files([section], {})

    assert "sensitivity.csv" not in sheets
    assert {row["drop_ratio"] for row in rows_of(sheets["results.csv"])} == {""}


@pytest.mark.parametrize(
    ("noise", "level"),
    [
        ("local-sym=0.1,0.3", ("local-sym ±0.1", 0.2)),
        ("local-sym=0.3,0.5", ("local-sym ±0.1", 0.4)),
        ("share-asym=0.5,0.6,0.8", ("share-asym at 0.6 to 0.8", 0.35)),
        ("map=gone.csv,0.4", None),
        ("real=worst", None),
    ],
)
def test_the_nominal_ratio(noise, level):
    assert level_of(noise) == level


def test_every_cell_of_the_papers_tables_is_there():
    cells = Counter(each.table for each in published())

    assert cells == {3: 20, 4: 20, 5: 20, 6: 20, 7: 4, 8: 42, 9: 30, 10: 42, 11: 30}
    assert len({(each.table, each.noise, each.partition) for each in published()}) == 228


@pytest.mark.parametrize("table", range(3, 12))
def test_a_preset_fills_its_table_by_the_papers_protocol(table):
    runs = []
    for cell in read_grid(find_file(f"table{table}"), {}, [])[1]:
        parsed = Recipe.parse(partition=cell.recipe["partition"], noise=cell.recipe["noise"])
        recipe = cell.recipe | {"partition": str(parsed.partition), "noise": str(parsed.noise)}
        recipe["split_on"] = "corrupted" if table == 7 else "clean"  # as a build records it
        run = made_run([0.5], facts(**recipe), norm="batch", **cell.settings)
        runs.append(replace(run, evaluated_on="test"))  # one line stands for all its rounds

    found = compare(section_of(*runs).pools).values()

    assert {each.published for each in found} == {e for e in published() if e.table == table}
    # These made-up scenes all have 10,000 test samples, unlike SVHN and Clothing1M.
    expected = {"test samples"} if table in (5, 7) else set()
    assert {key for each in found for key in each.differences} == expected


def as_in_the_paper(rounds=500, seeds=(1, 2, 3), scene=None, **settings):
    recipe = {"partition": LABEL, "noise": "local-sym=0.3,0.5", **(scene or {})}
    return [
        made_run([0.4] * rounds, facts(seed=seed, **recipe), seed=seed, **PAPER | settings)
        for seed in seeds
    ]


def paper_cell(runs):
    section = section_of(*runs)
    (table,) = tables_of(section, compare(section.pools))
    ((labels, cell),) = [(row.labels, row.cells[-1]) for row in table.rows if row.cells[-1].text]
    return labels[1], cell.text, table.notes[cell.mark]


def test_the_whole_protocol_is_comparable():
    runs = [*as_in_the_paper(method="gce"), *as_in_the_paper()]

    assert paper_cell(runs) == (
        "ce",
        "41.98 ± 1.25",
        "Comparable: the protocol is that of the paper's Table 4.",
    )


@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"rounds": 100}, "rounds 100 (paper: 500)"),
        ({"seeds": [1]}, "seeds 1 (paper: 3)"),
        ({"strategy": "fedavg"}, "strategy fedavg (paper: weighted-fedavg)"),
        ({"method-options": "mixup=1.0"}, "ce mixup 1.0 (paper: 0.0)"),
        ({"local-epochs": 1}, "local-epochs 1 (paper: 5)"),
        ({"model": "mlp"}, "model mlp (paper: cnn)"),
        ({"weight-averaging": 0.9}, "weight-averaging 0.9 (paper: 0.0)"),
        ({"device": "cuda"}, "precision auto, on a GPU (paper: fp32)"),
        ({"scene": {"samples": 600}}, "samples 600 (paper: all)"),
        ({"scene": {"clients": 5}}, "clients 5 (paper: 10)"),
    ],
)
def test_any_departure_is_named(change, difference):
    _, text, note = paper_cell(as_in_the_paper(**change))

    assert text == "(41.98 ± 1.25)"
    assert note == f"Not comparable with the paper's Table 4: {difference}."


def test_a_run_that_lost_a_client_is_not_comparable():
    first, *others = as_in_the_paper()
    lines = [first.lines[0].model_copy(update={"absent": {"a": "timed out"}}), *first.lines[1:]]

    assert "absent clients" in paper_cell([replace(first, lines=lines), *others])[2]


def test_the_table_with_the_same_rounds_is_chosen():
    runs = as_in_the_paper(700, scene={"dataset": "cifar10"})

    assert paper_cell(runs)[1] == "16.78 ± 1.58"
