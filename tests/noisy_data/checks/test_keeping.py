import json
import shutil
import sys

import pytest

import fedsift
from fedsift.cli import main
from noisy_data.checks import running
from tests.support import patients, write_csv


@pytest.fixture
def shard(tmp_path):
    rows = [row | {"dose": 1} for row in patients(60)]
    return fedsift.import_data(write_csv(tmp_path / "t.csv", rows), out=tmp_path / "all" / "north")


def test_inspect_shows_what_was_kept_and_checks_nothing_again(shard, monkeypatch):
    monkeypatch.delattr(running, "_checked")

    assert [each.kind for each in fedsift.inspect(shard).warnings] == ["constant-column"]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda file: file.unlink(),
        lambda file: file.write_text("{"),
        lambda file: file.write_text('{"format": 1, "checksum": "another", "warnings": []}'),
    ],
    ids=["missing", "damaged", "stale"],
)
def test_a_shard_without_its_result_is_the_same_shard_and_is_checked_anew(spoil, shard):
    before = fedsift.inspect(shard)
    spoil(shard / "checks.json")
    files = set(shard.iterdir())

    assert fedsift.inspect(shard) == before
    assert set(shard.iterdir()) == files


def test_a_scenes_shard_carries_no_warning_about_another(tmp_path):
    rows = patients(90)
    rows[4]["outcome"] = "il"
    scene = fedsift.build(write_csv(tmp_path / "t.csv", rows), clients=3, out=tmp_path / "scene")

    assert "'00004'" in (scene / "checks.json").read_text()
    assert list(scene.rglob("checks.json")) == [scene / "checks.json"]
    shutil.rmtree(scene / "truth")
    assert fedsift.inspect(scene).warnings[0].kind == "rare-class"


def test_a_scene_keeps_its_sites_doubts_for_a_run(tmp_path, caplog):
    rows = [r | {"age": r["age"] * (365 if r["site"] == "site 1" else 1)} for r in patients(200)]
    rows[0]["weight"] = 9999
    table = write_csv(tmp_path / "t.csv", rows)
    scene = fedsift.build(table, partition="column=site", out=tmp_path / "scene")
    facts = fedsift.inspect(scene)
    caplog.clear()

    fedsift.run(scene=scene, workers=1, out=tmp_path / "run")

    assert {each.kind for each in facts.warnings} == {"site-units", "outliers"}
    said = [line for line in caplog.messages if line.startswith("The column")]
    assert said == [each.message for each in facts.warnings if each.kind == "site-units"]


def test_the_command_shows_a_folder_of_shards_as_plain_text(shard, tmp_path, monkeypatch, capsys):
    odd = "[red]\x1b[2Jgone"
    rows = [
        row | {"dose": 1, "outcome": odd if row["age"] < 40 else "well"} for row in patients(50)
    ]
    fedsift.import_data(write_csv(tmp_path / "t.csv", rows), out=shard.with_name("south"))

    def printed(*flags):
        monkeypatch.setattr(sys, "argv", ["fedsift", "inspect", str(shard.parent), *flags])
        with pytest.raises(SystemExit, match="0"):
            main()
        return "".join(capsys.readouterr())

    text, facts = printed(), json.loads(printed("--json"))

    assert "Warning: north: The column 'dose' is 1 in every row" in text
    assert (text.count("Only south has the class"), "[red]" in text) == (1, True)
    assert "\x1b" not in text
    south = dict(zip(facts["classes"], facts["clients"][1]["class_counts"], strict=True))
    assert (south["ill"], south[odd]) == (0, sum(row["outcome"] == odd for row in rows))
    assert {tuple(warning) for warning in facts["warnings"]} == {("kind", "message")}
