"""Sweep files and presets, as a dry run reads them."""

import re
import socket
import sys

import pytest

import fedsift
from fedsift.cli import main
from fedsift.sweeps.grid import find_file, preset_names, read_grid
from fedsift.sweeps.scenes import placeholder_task
from fedsift_base.errors import raise_all
from noisy_data.datasets import SOURCES, load_dataset
from noisy_learning.methods import METHODS
from tests.conftest import ROOT
from tests.sweeps.rigs import SCALED, snapshot, write_sweep


def choices(name, **overrides):
    problems = []
    found = read_grid(find_file(name), overrides, problems)[1]
    raise_all(problems)
    return found


def test_lists_multiply_and_grids_add_up(here):
    text = """
        seed = [1, 2]
        batch_size = 16
        [[grid]]
        noise = ["clean", "local-sym=0.3,0.5"]
        [[grid]]
        method = "gce"
        batch-size = 8
        method-options = { q = [0.5, 0.7] }
        [[grid]]
        noise = "clean"
    """

    found = choices(write_sweep(here, text))

    assert [
        (c.recipe["noise"], c.settings["batch-size"], c.settings.get("method-options"))
        for c in found
        if c.recipe["seed"] == c.settings["seed"] == 2
    ] == [
        ("clean", 16, None),
        ("local-sym=0.3,0.5", 16, None),
        ("clean", 8, "q=0.5"),
        ("clean", 8, "q=0.7"),
    ]
    assert len(found) == 8
    assert found[0].recipe == {
        **{"dataset": "digits", "partition": "iid", "noise": "clean"},
        **{"seed": 1, "clients": 2, "samples": 60},
    }
    assert found[0].settings == {
        **{"strategy": "weighted-fedavg", "method": "ce"},
        **{"rounds": 1, "seed": 1, "batch-size": 16},
    }


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("{ scales = [2, 3], shift = [0, 1] }", ["scales=[2, 3],shift=0", "scales=[2, 3],shift=1"]),
        ("{ scales = [[2, 3], [4]] }", ["scales=[2, 3]", "scales=[4]"]),
    ],
)
def test_for_a_tuple_option_only_a_list_of_lists_is_an_axis(sweep, here, options, expected):
    (here / "my_scaled.py").write_text(SCALED)

    cells = sweep(f'method-options = {options}\n[[grid]]\nmethod = "my_scaled:Scaled"')

    assert [cell.settings["method-options"] for cell in cells] == expected
    assert len({cell.run for cell in cells if cell.summary}) == 2


def test_flags_override_every_grid():
    found = choices("table10", rounds=3, seed=[7])

    assert {(c.settings["rounds"], c.settings["seed"], c.recipe["seed"]) for c in found} == {
        (3, 7, 7)
    }
    assert len(found) == 14 * 3


def test_every_mistake_is_listed_once_and_nothing_is_written(sweep, here):
    text = """
        metod = "gce"
        lr = [0.1, -1]
        seed = [1, 2, "three"]
        noise = ["clean", "global-sym=1.5"]
        out = "elsewhere"
        [[grid]]
        method = ["gcee", "fedcorr"]
        strategy = "chunked"
        [[grid]]
        method = "gce"
        method-options = "p=1"
        [[grid]]
        dataset = "mnsit"
        partition = []
        device = "cuda:1"
        init-weights = "gone.safetensors"
    """
    expected = [
        "Unknown key 'metod'. Did you mean 'method'?",
        "Bad setting lr=-1",
        "Bad seed='three'",
        "'global-sym=1.5'",
        "cannot set out",
        "Unknown method 'gcee'",
        "fedcorr sorts clients",
        "Unknown gce option 'p'",
        "Did you mean 'mnist'?",
        "partition has an empty list",
        "not 'cuda:1'",
        "gone.safetensors does not exist",
        "--workers must be",
        "must be the HOST:PORT",
    ]

    with pytest.raises(
        fedsift.InputError,
    ) as refusal:
        sweep(text, workers=-1, ray_address="ray://127.0.0.1:1")

    problems = refusal.value.problems
    assert len(problems) == len(expected)
    assert [sum(words in each for each in problems) for words in expected] == [1] * len(expected)
    assert not (here / "out").exists()


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ('grid = "local"', {}, r"\[\[grid\]\]"),
        ("title = 3", {}, "title must be text"),
        ('dataset = ""', {}, "dataset is empty"),
        ("seed = [[1, 2]]", {}, "Bad seed"),
        ("clients = 61", {}, "--samples must be at least"),
        ("local-epochs = 1\nlocal_epochs = 2", {}, "given twice"),
        (f"seed = {list(range(200))}\nrounds = {list(range(1, 200))}", {}, "39,800 cells"),
        ('dataset = ["mnist", "svhn"]', {"source": "."}, "files of one data set"),
        ("", {"source": "nowhere"}, "'nowhere' is not a file or folder"),
        ("", {"seeds": []}, "empty list"),
        ("", {"rounds": 0}, "Bad setting rounds=0"),
        ("", {"out": None}, "Pass --out"),
        ("", {"out": "."}, "is not a sweep"),
        ("", {"out": "sweep.toml"}, "Cannot use"),
    ],
)
def test_bad_input_is_refused(sweep, ordered, text, flags, message):
    with pytest.raises(fedsift.InputError, match=message):
        sweep(text, **flags)

    assert ordered == []


def test_an_address_where_no_ray_answers_is_refused(sweep):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with pytest.raises(fedsift.InputError, match="No Ray answers"):
            sweep(ray_address=f"127.0.0.1:{deaf.getsockname()[1]}")


def test_a_misspelt_preset_gets_a_suggestion():
    with pytest.raises(fedsift.InputError, match="Did you mean 'quick'"):
        fedsift.sweep("quik", dry_run=True)


# Cells at one seed, data set, model, rounds, batch size and rate.
PROTOCOLS = {
    "table3": (20, "cifar10", "vgg16", {500}, 128, 0.01),
    "table4": (20, "mnist", "cnn", {500}, 128, 0.01),
    "table5": (20, "svhn", "vgg16", {500}, 128, 0.01),
    "table6": (20, "cifar100", "resnet34", {500}, 128, 0.01),
    "table7": (4, "clothing1m", "resnet50", {150}, 32, 0.01),
    "table8": (42, "cifar10", "vgg16", {500}, 128, 0.01),
    "table9": (30, "cifar10", "vgg16", {700}, 128, 0.01),
    "table10": (42, "mnist", "cnn", {250, 500}, 128, 0.01),
    "table11": (30, "mnist", "cnn", {500}, 128, 0.01),
    "figure5": (9, "cifar10", "vgg16", {500}, 128, 0.005),
    "figure7": (9, "cifar10", "vgg16", {500}, 128, 0.005),
}


@pytest.mark.parametrize("name", PROTOCOLS)
def test_a_preset_has_the_papers_protocol(name):
    count, dataset, model, rounds, batch, rate = PROTOCOLS[name]
    keys = "strategy", "method", "local-epochs", "model", "batch-size", "lr"

    found = choices(name)

    assert len(found) == count * (3 if name.startswith("table") else 1)
    assert {(c.recipe["dataset"], c.recipe["clients"]) for c in found} == {(dataset, 10)}
    assert {c.settings["rounds"] for c in found} == rounds
    assert {tuple(c.settings[key] for key in keys) for c in found} == {
        ("weighted-fedavg", "ce", 5, model, batch, rate)
    }


@pytest.mark.parametrize("name", preset_names())
def test_a_dry_run_of_a_preset_writes_and_downloads_nothing(name, here, monkeypatch):
    for variable in ("HOME", "XDG_CACHE_HOME", "TORCH_HOME"):
        monkeypatch.setenv(variable, str(here))
    monkeypatch.setattr(socket, "socket", None)

    cells = fedsift.sweep(name, out="out", seeds=[1], dry_run=True)

    assert {cell.state for cell in cells} == {"new"}
    assert all(cell.flops > cell.samples > 0 for cell in cells)
    assert snapshot(here) == {}


def test_the_leaderboard_has_every_pair_that_can_work(sweep):
    found = fedsift.sweep(ROOT / "benchmarks" / "leaderboard.toml", dry_run=True)

    pairs = {(cell.settings["strategy"], cell.settings["method"]) for cell in found}
    assert {method for strategy, method in pairs if strategy != "chunked"} == set(METHODS)
    for method in set(METHODS) - {method for strategy, method in pairs if strategy == "chunked"}:
        with pytest.raises(fedsift.InputError, match=f"{method} .* chunked"):
            sweep(f'strategy = "chunked"\nmethod = "{method}"', dry_run=True)


def test_every_data_set_has_a_placeholder_and_that_of_digits_is_true():
    digits, (task, samples) = load_dataset("digits"), placeholder_task("digits")

    assert all(map(placeholder_task, SOURCES))
    assert (task.shape, task.classes) == (digits.task.shape, digits.task.classes)
    assert samples == len(digits.train_labels)


def test_the_command_lists_cells_with_their_state_and_cost(sweep, here, monkeypatch, capsys):
    sweep("rounds = 3\nlocal-epochs = 2")
    flags = ["--out", "out", "--seeds", "1,2", "--seeds", "3", "--dry-run"]
    monkeypatch.setattr(sys, "argv", ["fedsift", "sweep", "sweep.toml", *flags])

    with pytest.raises(SystemExit, match=r"^0$"):
        main()

    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    teraflops = f"{6 * 55_210 * 360 / 1e12:.2g}"  # the perceptron has 55,210 parameters
    assert f"1 finished 3/3 360 {teraflops}" in lines
    assert f"3 new 0/3 360 {teraflops}" in lines
    assert "3 cell(s): 1 finished, 2 to run." in lines
    assert lines[-1].startswith("Still to train: 720 samples")


def test_the_manuals_file_and_its_cell_counts(here):
    page = (ROOT / "docs" / "sweeps.md").read_text()
    (file := here / "manual.toml").write_text(re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1])
    rows = re.findall(r"^\| (`.*?) \|.*\| (\d+)(?: each)? \|$", page, re.MULTILINE)

    assert f"above has {len(fedsift.sweep(file, dry_run=True))} cells" in page
    assert len(rows) == 8
    for names, count in rows:
        assert {len(choices(name)) for name in re.findall(r"`(\w+)`", names)} == {int(count)}
