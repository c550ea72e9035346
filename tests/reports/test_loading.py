import shutil

import pytest

import fedsift
from fedsift import InputError
from fedsift.reports.loading import load_results
from tests.reports.writers import facts, labels, made_run, section_in, write_run, write_sweep


def test_runs_are_found_at_any_depth_and_count_once(tmp_path):
    first = write_run(tmp_path / "a/b/one", made_run())
    write_run(tmp_path / "two", made_run(seed=2))
    write_run(tmp_path / ".three.partial", made_run(seed=3))
    shutil.copytree(first, tmp_path / "copy")
    (tmp_path / "a/loop").symlink_to(tmp_path)

    found = load_results([tmp_path, first])

    assert [run.name.removeprefix(tmp_path.name) for run in found.runs] == ["/a/b/one", "/two"]
    assert found.missing == []


def test_a_sweep_gives_its_latest_grid_and_names_what_is_missing(tmp_path):
    empty = made_run([], rounds=2, method="mae")
    runs = [made_run(), made_run([0.1], rounds=2), made_run([0.1], rounds=3), empty, empty]
    write_sweep(tmp_path / "s", [*runs, made_run(lr=0.2)], errors={2: "overflow", 4: "no memory"})
    (tmp_path / "s/runs/5/metrics.jsonl").write_text("nonsense\n")
    write_run(tmp_path / "s/runs/earlier", made_run(lr=0.5))

    found = load_results([tmp_path / "s"])

    assert [run.is_finished for run in found.runs] == [True, False, False]
    assert found.runs[0].scene.recipe["partition"] == "iid"
    states = ["unfinished", "failed", "not started", "failed", "unreadable"]
    assert [gap.state for gap in found.missing] == states
    assert found.missing[1].detail == "1 of 3 rounds. overflow"
    assert found.missing[3].detail.endswith("method=mae. no memory")


def test_a_run_that_is_being_extended_is_unfinished_and_its_half_line_is_ignored(tmp_path):
    run = write_run(tmp_path / "run", made_run())
    made_run(rounds=5).config.write(run)
    with (run / "metrics.jsonl").open("a") as file:
        file.write('{"round":3,"accu')

    assert load_results([run]).missing == [("run", "unfinished", "2 of 5 rounds.")]


def test_a_scene_is_known_by_its_checksum_and_a_run_outlives_it(small_scene, tmp_path):
    place = shutil.copytree(small_scene, tmp_path / "scene")
    for name, scene in [("a", fedsift.inspect(place)), ("b", facts("digits"))]:
        run = made_run(scene=scene)
        run.config.settings["scene"] = str(place)
        write_run(tmp_path / "runs" / name, run)

    assert load_results([tmp_path / "runs/a"]).runs[0].scene.rates == [0.2] * 4
    assert load_results([tmp_path / "runs/b"]).runs[0].scene is None
    place.rename(tmp_path / "moved")
    assert (
        section_in(tmp_path / "runs", tmp_path / "moved").pools[0].factors["noise"]
        == "global-sym=0.2"
    )
    assert len(set(labels(section_in(tmp_path / "runs")))) == 2


@pytest.mark.parametrize(
    ("file", "content", "cause"),
    [
        ("metrics.jsonl", "{}\n", "metrics.jsonl is damaged"),
        ("metrics.jsonl", "", "lacks rounds"),
        ("config.json", "[", "config.json is damaged"),
        ("summary.json", '{"format": 2}', "Upgrade fedsift"),
    ],
)
def test_a_damaged_run_is_refused_if_named_and_listed_if_found(file, content, cause, tmp_path):
    write_run(tmp_path / "sound", made_run())
    (write_run(tmp_path / "bad", made_run()) / file).write_text(content)

    with pytest.raises(InputError, match=cause):
        load_results([tmp_path / "bad"])
    (gap,) = load_results([tmp_path]).missing
    assert cause in gap.detail


def test_every_path_without_runs_is_named(small_scene, tmp_path):
    with pytest.raises(InputError) as error:
        load_results([tmp_path / "typo", tmp_path, small_scene / "scene.json"])

    for cause in ("typo does not exist", "holds no run", "scene.json is a file"):
        assert cause in str(error.value)
    with pytest.raises(InputError, match="inspect --plot"):
        load_results([small_scene])


def test_a_run_without_a_round_has_nothing_to_show(tmp_path):
    with pytest.raises(InputError, match="run: unfinished: 0 of 4 rounds"):
        load_results([write_run(tmp_path / "run", made_run([], rounds=4))])
