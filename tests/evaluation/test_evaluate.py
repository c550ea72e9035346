"""`evaluate`, and what `predict` shares with it."""

import json
import shutil

import numpy as np
import pytest

import fedsift
from fed_protocol.run_format import Summary
from noisy_data.storage.shard import Part, open_shard, write_shard
from tests.deployment.threads import Threads
from tests.fedsift.test_trained import Page
from tests.pages import enter
from tests.support import patients, read_csv, write_csv
from tests.tiny_backbones import write_timm_model

MARKUP = r"<script>$\x$[red]"


def shard_of(folder, rows, **flags):
    table = write_csv(folder.parent.with_name(f"{folder.name}.csv"), rows)
    return fedsift.import_data(table, label_column="outcome", out=folder, **flags)


def doubtful(count, seed):
    """Patients near the line could be either, so the classes overlap."""
    rng, rows = np.random.default_rng(seed), patients(count, seed)
    for row in rows:
        risk = row["age"] + 30 * (row["smoker"] == "yes") + 8 * rng.logistic()
        row["outcome"] = MARKUP if risk > 85 else "well"
    return rows


@pytest.fixture(scope="module")
def clinics(tmp_path_factory):
    folder = tmp_path_factory.mktemp("clinics")
    for seed, name in enumerate(("north", "south")):
        shard_of(folder / "shards" / name, doubtful(400, seed), holdout=0.25)
    fedsift.run(scene=folder / "shards", out=folder / "run")
    return folder


@pytest.fixture(scope="module")
def skewed(tmp_path_factory):
    out = tmp_path_factory.mktemp("skewed") / "scene"
    return fedsift.build("digits", clients=4, samples=400, holdout=0.6, out=out)


@pytest.fixture
def no_plots(monkeypatch):
    monkeypatch.setattr("fedsift.evaluation.page.charts", lambda *_: [])


def kinds(found):
    return {each.kind for each in found.warnings}


def test_the_command_prints_only_json_and_writes_a_page_of_plain_text(clinics, capsys):
    enter(["fedsift", "evaluate", str(clinics / "run"), str(clinics / "shards/north"), "--json"])

    said = capsys.readouterr()
    found, own = json.loads(said.out), Summary.read(clinics / "run").per_client["north"]
    assert "labels may be wrong" in said.err
    assert (found["samples"], found["confusion"]) == (100, own.confusion)
    assert found["per_class"][MARKUP]["recall"] == own.per_class[MARKUP].recall
    for name in ("accuracy", "balanced_accuracy", "auroc"):
        low, high = found["intervals"][name]
        assert low < found[name] == pytest.approx(getattr(own, name))
        assert found[name] < high
    page = Page(clinics / "run" / "evaluation-north.html")
    assert ("script" in page.tags, MARKUP in page.text, page.tags.count("img")) == (False, True, 3)
    assert all(link.startswith("data:") for link in page.links)


def test_the_terminal_shows_the_scores_and_the_verdict(clinics, capsys, no_plots):
    enter(["fedsift", "evaluate", str(clinics / "run"), str(clinics / "shards/south/holdout")])

    said = capsys.readouterr().out
    assert all(
        text in said for text in ("100 held-out samples of south", MARKUP, "300 samples alone")
    )
    assert "fedsift-alone" not in said


def test_it_says_what_the_scored_samples_are(small_scene, train, tmp_path, no_plots):
    run = train(model="linear")
    trained, test = (open_shard(small_scene / name) for name in ("client-0", "test"))
    parts = [(each.inputs[:20], each.labels[:20], each.ids[:20]) for each in (trained, test)]
    mixed = Part(*map(np.concatenate, zip(*parts, strict=True)))
    write_shard(tmp_path / "mixed", test.manifest.task, mixed)

    clean, own, some = (
        fedsift.evaluate(run, f) for f in (test.folder, trained.folder, tmp_path / "mixed")
    )

    assert (kinds(clean), clean.evaluated_on, clean.joining) == (set(), "test", None)
    assert {"trained-on", "labels-may-be-wrong"} <= kinds(own)
    assert own.evaluated_on == "training-data"
    assert "20 of these 40 samples equal" in some.warnings[0].message


def test_groups_are_drawn_whole_and_named_if_they_were_trained_on(small_scene, tmp_path, no_plots):
    test = open_shard(small_scene / "test")
    part = Part(test.inputs, test.labels, test.ids, groups=np.arange(len(test.ids)) // 4)
    own, held = part.take(np.arange(102)), part.take(np.arange(102, 200))
    write_shard(tmp_path / "shard", test.manifest.task, own, held)
    fedsift.run(scene=tmp_path / "shard", model="linear", out=tmp_path / "run")

    found = fedsift.evaluate(tmp_path / "run", tmp_path / "shard", alone=False)

    assert (found.samples, found.groups) == (98, 25)
    assert "2 of these 98 samples belong to groups" in found.warnings[0].message


def test_joining_helps_a_client_with_few_samples_even_in_its_own_copy(skewed, tmp_path, no_plots):
    site = Threads(tmp_path / "site", sorted(skewed.glob("client-*")), tmp_path / "none")
    site.run(model="linear", grid="flower")
    copy = shutil.copytree(site.folder / "client-0" / "latest", tmp_path / "copy")
    shutil.rmtree(site.folder)

    found = fedsift.evaluate(copy, skewed / "client-0")

    joining, (low, high) = found.joining, found.joining.intervals["accuracy"]
    assert (joining.verdict, joining.trained_samples) == ("helped", 40)
    assert (
        0 < low < joining.difference["accuracy"] == found.accuracy - joining.alone.accuracy < high
    )


def test_joining_hurts_a_client_whose_labels_mean_the_opposite(tmp_path, no_plots):
    opposite = [
        row | {"outcome": {"ill": "well", "well": "ill"}[row["outcome"]]} for row in patients(120)
    ]
    odd = shard_of(tmp_path / "shards" / "odd", opposite, holdout=0.3)
    shard_of(tmp_path / "shards" / "large", patients(600, 2))
    fedsift.run(scene=tmp_path / "shards", out=tmp_path / "run")

    assert fedsift.evaluate(tmp_path / "run", odd).joining.verdict == "hurt"


@pytest.mark.parametrize(
    "settings",
    [
        {"model": "linear"},
        {"strategy": "chunked", "method": "sift"},
        {"model": "tests.plugins:frozen_body"},
    ],
    ids=str,
)
def test_a_federation_of_one_equals_training_alone(settings, skewed, train, no_plots):
    run = train(scene=skewed / "client-1", **settings)

    found = fedsift.evaluate(run, skewed / "client-1")

    assert found.joining.alone.calibration_error == found.calibration_error
    assert (found.joining.intervals["auroc"], found.joining.verdict) == ((0, 0), "unclear")


def test_training_alone_takes_no_path_or_import_from_the_coordinator(skewed, tmp_path, no_plots):
    backbone = write_timm_model(tmp_path / "vit")
    run = tmp_path / "run"
    fedsift.run(scene=skewed / "client-1", backbone=backbone, strategy="fedavg", rounds=1, out=run)
    config = json.loads((run / "config.json").read_text())
    config["settings"]["strategy"], config["backbone"]["name"] = "elsewhere:Strategy", "gone"
    (run / "config.json").write_text(json.dumps(config))

    assert fedsift.evaluate(run, skewed / "client-1").joining.difference["auroc"] == 0


def test_a_threshold_reaches_its_sensitivity_on_new_rows(clinics, tmp_path, no_plots):
    rows = doubtful(2000, 7)
    new, wish = shard_of(tmp_path / "s" / "new", rows), {"sensitivity": 0.95, "positive": MARKUP}

    usual, found = (fedsift.evaluate(clinics / "run", new, **each) for each in ({}, wish))
    written = read_csv(fedsift.predict(clinics / "run", new, out=tmp_path / "p.csv", **wish))

    recall = found.per_class[MARKUP].recall
    assert usual.per_class[MARKUP].recall < 0.88
    assert recall == pytest.approx(0.95, abs=0.03)
    pairs = [
        (w["predicted"], w["sample"], r["id"])
        for w, r in zip(written, rows, strict=True)
        if r["outcome"] == MARKUP
    ]
    assert np.mean([predicted == MARKUP for predicted, _, _ in pairs]) == recall
    assert all(sample == name for _, sample, name in pairs)


def test_unseen_categories_are_named_with_their_column_and_count(clinics, tmp_path, caplog):
    rows = doubtful(30, 3)
    fedsift.predict(clinics / "run", write_csv(tmp_path / "a.csv", rows), out=tmp_path / "fine.csv")
    assert "never saw" not in caplog.text
    rows[:20] = [row | {"smoker": "YN"[number % 2]} for number, row in enumerate(rows[:20])]

    for source in (write_csv(tmp_path / "b.csv", rows), shard_of(tmp_path / "s" / "new", rows)):
        caplog.clear()
        fedsift.predict(clinics / "run", source, out=tmp_path / "out.csv", force=True)
        assert "'smoker' has 'N', 'Y' in 20 of 30 rows" in caplog.text


def test_mistakes_are_named(clinics, small_scene, train, tmp_path):
    run, north = clinics / "run", clinics / "shards" / "north"
    (tmp_path / "mine.html").write_text("mine")

    def refused(cause, *arguments, verb=fedsift.evaluate, **keywords):
        with pytest.raises(fedsift.InputError, match=cause):
            verb(*arguments, **keywords)

    refused("is a scene", run, small_scene)
    refused("has grey images.* a table", run, small_scene / "test")
    refused("mine.html exists", run, north, out=tmp_path / "mine.html")
    refused("between 0 and 1", run, north, sensitivity=95, positive="well")
    refused("one of .*'well'", run, north, sensitivity=0.9)
    refused("up to --sensitivity 0.995", run, north, sensitivity=0.9999, positive="well")
    refused("--holdout", train(), small_scene / "test", sensitivity=0.9, positive="3")
    refused("Drop --sheet", run, north, verb=fedsift.predict, out=tmp_path / "p.csv", sheet="a")
