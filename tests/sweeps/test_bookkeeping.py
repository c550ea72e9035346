"""What is run, skipped and resumed. The cells run in this process, without Ray."""

import json
import os
import shutil
from inspect import Parameter

import pytest

import fedsift
from fed_protocol.settings import Settings
from fedsift.sweeps import cache_keys, launcher, scenes
from fedsift.sweeps.manifest import SweepFolder
from tests.support import interrupted_in_round, model_bytes
from tests.sweeps.rigs import OWN_METHOD, records, snapshot


def test_a_cell_is_the_run_that_build_and_run_would_make(sweep, here):
    (cell,) = sweep('seed = 5\nnoise = "global-sym=0.3"\nmethod = "sift"\nrounds = 2')

    recipe = {"clients": 2, "samples": 60, "noise": "global-sym=0.3", "seed": 5}
    scene = fedsift.build("digits", out=here / "scene", **recipe)
    fedsift.run(scene=scene, out=here / "run", method="sift", rounds=2, seed=5)
    assert model_bytes(cell.run) == model_bytes(here / "run")
    assert (cell.state, cell.samples) == ("finished", cell.summary.samples)
    (record,) = records(here / "out")
    assert here / "out" / record["run"] == cell.run
    facts = json.loads((here / "out" / record["facts"]).read_text())
    assert facts == fedsift.inspect(scene).model_dump()


def test_scenes_are_shared_and_so_are_their_images(sweep, here):
    sweep('method = ["ce", "gce"]\nnoise = ["clean", "global-sym=0.401", "global-sym=0.404"]')

    images = list(here.glob("out/scenes/*/client-0/inputs.npy"))
    assert len(images) == 3
    assert len({file.stat().st_ino for file in images}) == 1


@pytest.mark.parametrize(
    "line",
    [
        "lr = 0.011",
        "rounds = 2",
        "seed = 2",
        "threads = 2",
        "clients = 3",
        'noise = "global-sym=0.2"',
        'method-options = "q=0.6"',
        'strategy = "fedavg"',
    ],
)
def test_a_changed_setting_makes_a_new_cell_and_keeps_the_old(sweep, ordered, line):
    (first,) = sweep('method = "gce"')

    (changed,) = sweep(f'method = "gce"\n{line}')

    assert changed.run != first.run
    assert sweep('method = "gce"') == [first]
    assert len(ordered) == 2


def test_what_cannot_change_a_result_reruns_nothing(sweep, ordered, here):
    sweep('method = "gce"\npartition = "noniid-#label=5"')
    shutil.rmtree(here / "out" / "scenes")
    (here / "out").rename(here / "moved")
    text = """
        title = "Another"
        method = "gce"
        method-options = { q = 0.70 }
        partition = "noniid-label=5"
        lr = 0.01
        model = "mlp"
        timeout = 50
        tensorboard = true
        workers = 1
    """

    assert sweep(text, out="moved", dry_run=True)[0].state == "finished"
    assert sweep(text, out="moved", workers=3)[0].state == "finished"
    assert len(ordered) == 1


def test_an_upgrade_with_more_settings_reruns_nothing(sweep, monkeypatch):
    class Later(Settings):
        depth: int = 1

    (cell,) = sweep()
    monkeypatch.setattr(cache_keys, "VERSION", "99")
    monkeypatch.setattr(cache_keys, "sha256_of", lambda file: "edited")
    added = Parameter("added", Parameter.KEYWORD_ONLY, default=None, annotation=str | None)
    monkeypatch.setitem(scenes.RECIPE_KEYS, "added", added)

    assert sweep(dry_run=True) == [cell]
    before = cache_keys.settings_in_key(Settings())
    monkeypatch.setattr(cache_keys, "Settings", Later)
    assert cache_keys.settings_in_key(Later()) == before
    assert cache_keys.settings_in_key(Later(depth=2)) == before | {"depth": 2}


def test_keys_are_those_of_the_release(sweep):
    """The names are what commit 24dc187 gives, which counted `tensorboard`."""
    text = 'method = "gce"\nstrategy = "fedprox"'
    (cell,) = sweep(f"{text}\ntensorboard = true")
    assert cell.run.name == "fedprox_gce_fede1077de32"

    logged = cell.run.rename(cell.run.with_name("fedprox_gce_d439a0e2a134"))

    assert [(each.run, each.state) for each in sweep(text)] == [(logged, "finished")]


@pytest.mark.parametrize("edited", ["my_method.py", "my_helper.py", "table.txt", "map.csv"])
def test_an_edited_file_makes_a_new_cell(sweep, ordered, here, edited):
    files = {
        "my_method.py": (OWN_METHOD, OWN_METHOD.replace("SCALE *", "SCALE /")),
        "my_helper.py": ("SCALE = 1", "SCALE = 2"),
        "table.txt": ("1", "2"),
        "map.csv": ("0,1\n", "0,2\n"),
    }
    for name, (before, _) in files.items():
        (here / name).write_text(before)
    text = """
        method = "my_method:Mine"
        method-options = "table=table.txt"
        noise = "map=map.csv,1"
    """
    (first,) = sweep(text)
    (here / "my_other.py").write_text("# nothing imports this")
    assert sweep(text) == [first]

    (here / edited).write_text(files[edited][1])

    assert sweep(text, dry_run=True)[0].state == "new"
    assert sweep(text)[0].run != first.run
    assert len(ordered) == 2


def test_a_path_stands_for_a_data_set_and_counts_by_its_content(here, ordered):
    rows = [f"{i % 7},{i},{'ab'[i % 2]},{'xyz'[i % 3]},n" for i in range(60)]
    (table := here / "own.csv").write_text("\n".join(["dose,age,outcome,site,note", *rows]))
    (file := here / "own.toml").write_text(
        """
        dataset = "own.csv"
        label-column = "outcome"
        partition = "column=site"
        ignore = ["note", "age"]
        min-clients = 3
        rounds = 1
        """
    )
    (unbuilt,) = fedsift.sweep(file, dry_run=True)
    assert (unbuilt.samples, unbuilt.recipe["ignore"]) == (None, ["note", "age"])
    (first,) = fedsift.sweep(file, out="out")

    table.write_text(table.read_text().replace(",n\n", ",m\n"))
    assert fedsift.sweep(file, out="out") == [first]
    table.write_text(table.read_text().replace("\n6,", "\n9,"))
    assert fedsift.sweep(file, out="out")[0].run != first.run
    assert len(ordered) == 2


def test_first_weights_count_by_their_content(sweep, here):
    one, other = sweep("seed = [1, 2]")
    shutil.copy(one.run / "model.safetensors", "a.safetensors")
    (first,) = sweep('init-weights = "a.safetensors"')

    (here / "a.safetensors").rename("b.safetensors")
    assert sweep('init-weights = "b.safetensors"')[0].run == first.run
    shutil.copy(other.run / "model.safetensors", "b.safetensors")
    assert sweep('init-weights = "b.safetensors"')[0].run != first.run


@pytest.mark.parametrize("most_read", [0, 100])
def test_a_sources_fingerprint_sees_an_edit_that_keeps_size_and_date(here, monkeypatch, most_read):
    monkeypatch.setattr(cache_keys, "MOST_BYTES_READ", most_read)
    (here / "loop").symlink_to(here)
    (file := here / "labels").write_text("1")
    before, stat = cache_keys.data_fingerprint(here), file.stat()
    assert cache_keys.data_fingerprint(here) == before

    file.write_text("2")
    os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    while file.stat().st_ctime_ns == stat.st_ctime_ns:  # the clock is coarse
        os.utime(file, ns=(stat.st_atime_ns, stat.st_mtime_ns))

    assert cache_keys.data_fingerprint(here) != before


def test_an_unreleased_method_counts_by_its_own_file_and_not_by_its_neighbours(sweep, monkeypatch):
    monkeypatch.delitem(cache_keys.RELEASED["method"], "gce")
    sweep('method = "gce"')
    digest = cache_keys.sha256_of

    for edited, state in [("mixing", "finished"), ("gce", "new")]:
        monkeypatch.setattr(cache_keys, "sha256_of", lambda f, e=edited: f.stem == e or digest(f))
        assert sweep('method = "gce"', dry_run=True)[0].state == state


def test_a_method_that_changed_under_one_strategy_keeps_its_other_cells(sweep, monkeypatch):
    grid = 'method = "gce"\nstrategy = ["fedavg", "cycle"]'
    before = [cell.run for cell in sweep(grid)]

    monkeypatch.setitem(cache_keys.RELEASED["changed-under"], "gce", ["fedavg"])

    assert [cell.run in before for cell in sweep(grid, dry_run=True)] == [False, True]


def test_an_edit_during_the_sweep_fails_the_cell(sweep, here, monkeypatch):
    (here / "my_method.py").write_text(OWN_METHOD)
    (here / "my_helper.py").write_text("SCALE = 1")
    run_driver = launcher.run_driver

    def edit_and_run(*arguments):
        (here / "my_helper.py").write_text("SCALE = 2")
        run_driver(*arguments)

    monkeypatch.setattr(launcher, "run_driver", edit_and_run)
    with pytest.raises(fedsift.RunError, match="not as they were"):
        sweep('method = "my_method:Mine"')


def test_a_broken_cell_is_resumed_even_if_its_scene_was_damaged(sweep, here):
    text = 'rounds = 3\nmethod = "tests.plugins:Remembering"\nseed = [1, 2]'
    with interrupted_in_round(3):
        sweep(text)
    assert len(records(here / "out")) == 2
    before = snapshot(here)
    broken, new = sweep(text, dry_run=True)
    assert snapshot(here) == before
    assert [(c.state, c.rounds_done) for c in (broken, new)] == [("started", 2), ("new", 0)]
    for labels in here.glob("out/scenes/*/client-0/labels.npy"):
        labels.write_bytes(b"damaged")

    resumed = sweep(text)

    lines = (broken.run / "metrics.jsonl").read_bytes()
    assert lines.startswith(before[broken.run / "metrics.jsonl"])
    unbroken = sweep(text, out=here / "unbroken")
    assert [model_bytes(c.run) for c in resumed] == [model_bytes(c.run) for c in unbroken]


def test_a_failed_cell_is_recorded_and_retried_and_stops_no_other(sweep, ordered, here):
    text = 'method = ["tests.plugins:Raising", "ce"]'
    for _ in range(2):
        with pytest.raises(fedsift.RunError, match=r"(?s)1 of 2 cell.*the cause of the failure"):
            sweep(text)

    assert [cell.state for cell in sweep(text, dry_run=True)] == ["failed", "finished"]
    failed, finished = records(here / "out")
    assert "the cause of the failure" in failed["error"]
    assert not finished["error"]
    assert [cell.run for cell in ordered] == [failed["run"], finished["run"], failed["run"]]


def test_a_scene_that_cannot_be_built_stops_all_and_keeps_the_manifest(sweep, ordered, here):
    sweep()
    before = records(here / "out")

    with pytest.raises(fedsift.InputError, match="Cannot build digits iid real: digits has no"):
        sweep('noise = ["global-sym=0.1", "real"]')

    assert records(here / "out") == before
    assert len(ordered) == 1


def test_a_data_set_that_cannot_be_read_is_tried_once(sweep, monkeypatch):
    def fail(source):
        tries.append(source)
        raise fedsift.InputError("No network.")

    tries = []
    monkeypatch.setitem(scenes.SOURCES, "digits", fail)

    with pytest.raises(fedsift.InputError) as refusal:
        sweep("seed = [1, 2, 3]")

    assert (refusal.value.problems, len(tries)) == (["No network."], 1)


def test_the_longest_cells_go_first(sweep, ordered):
    sweep(
        """
        [[grid]]
        rounds = [1, 4, 2]
        [[grid]]
        rounds = 2
        strategy = "chunked"
        """
    )

    assert [(c.settings["rounds"], c.settings["strategy"] == "chunked") for c in ordered] == [
        (4, False),
        (2, True),
        (2, False),
        (1, False),
    ]


def test_a_cell_asks_for_a_core_for_each_thread_of_each_worker(sweep, ordered):
    sweep("threads = [1, 2]")

    assert [cell.cores for cell in ordered] == [1, 2]


def test_two_sweeps_cannot_share_a_folder(sweep, here):
    with SweepFolder(here / "out").locked(), pytest.raises(fedsift.InputError, match="in use"):
        sweep()

    assert sweep()[0].state == "finished"


def test_a_run_that_was_extended_by_hand_is_not_taken_for_its_cell(sweep):
    (cell,) = sweep()
    fedsift.resume(cell.run, rounds=2)

    with pytest.raises(fedsift.InputError, match="was resumed with 2 rounds"):
        sweep()
