"""`audit`, `predict` and `load_model`."""

import json
import shutil
import tracemalloc
from html.parser import HTMLParser

import numpy as np
import pytest

import fedsift
from noisy_data.csv_out import from_text
from noisy_data.storage.scene import open_scene
from noisy_learning.methods import METHODS
from tests.support import metrics, patients, read_csv, write_csv

MARKUP = "<script>alert(1)</script>"
CLASSES = {"ill": "=cmd|'/c calc'!A1", "well": MARKUP}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """A scene and a run of a table in which every text could be mistaken for something else."""
    folder = tmp_path_factory.mktemp("clinic")
    rows = [
        row | {"id": f"@{row['id']};=1+1<b>", "outcome": CLASSES[row["outcome"]], "<i>": MARKUP}
        for row in patients(300)
    ]
    source = write_csv(folder / "rows.csv", rows)
    scene = fedsift.build(
        str(source), label_column="outcome", clients=2, noise="global-sym=0.2", out=folder / "scene"
    )
    fedsift.run(scene=scene, out=folder / "run", rounds=6, batch_size=16, workers=1)
    return folder


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text, self.links = [], "", []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_an_audit_lists_every_sample_most_suspect_first(train, small_scene, tmp_path):
    shard = max(open_scene(small_scene).clients, key=lambda shard: shard.manifest.size)

    rows = read_csv(fedsift.audit(train(), shard.folder, out=tmp_path / "new" / "audit.csv"))

    assert list(rows[0]) == ["index", "sample", "label", "suggested", "score", "flagged"]
    assert sorted((int(r["index"]), int(r["sample"]), int(r["label"])) for r in rows) == list(
        zip(range(len(rows)), shard.ids, shard.labels, strict=True)
    )
    scores = [float(row["score"]) for row in rows]
    assert scores == sorted(scores, reverse=True)
    assert all((r["flagged"] == "true") == (r["label"] != r["suggested"]) for r in rows)
    links = Page(tmp_path / "new" / "audit.html").links
    assert {link[:22] for link in links} == {"data:image/png;base64,"}


def test_a_users_text_stays_text(clinic, tmp_path):
    audit = fedsift.audit(clinic / "run", clinic / "scene/client-0", out=tmp_path / "audit.csv")
    predictions = fedsift.predict(clinic / "run", clinic / "rows.csv", out=tmp_path / "new.csv")

    for rows in map(read_csv, (audit, predictions)):
        cells = {cell for row in rows for cell in (*row, *row.values())}
        assert [cell for cell in cells if cell[0] in "=+-@"] == []
        assert set(CLASSES.values()) < set(map(from_text, cells))
    page = Page(tmp_path / "audit.html")
    assert not {"script", "i"} & set(page.tags)
    assert all(text in page.text for text in (MARKUP, "<i>", ";=1+1<b>"))


@pytest.mark.parametrize(
    "settings", [{}, {"method": "coteaching"}, {"model": "tests.plugins:dropout_and_norm"}]
)
def test_the_loaded_model_is_the_scored_one_without_its_scene(
    settings, train, small_scene, tmp_path
):
    scene = shutil.copytree(small_scene, tmp_path / "scene")
    run = train(scene=scene, strategy="chunked", weight_averaging=0.5, **settings)
    shutil.rmtree(scene)
    test = open_scene(small_scene).test

    shares = fedsift.load_model(run).probabilities(test.inputs[..., 0])

    loss = -np.log(shares[np.arange(len(shares)), test.labels]).mean()
    assert loss == pytest.approx(metrics(run)[-1]["loss"], rel=1e-5)


def test_new_rows_are_read_by_column_name_and_alone(clinic, tmp_path):
    rows = read_csv(clinic / "rows.csv")
    few = [{key: row[key] for key in reversed(row) if key != "outcome"} for row in rows[5:7]]
    few.append(few[0] | {"id": "new", "smoker": "unheard of"})

    some = read_csv(
        fedsift.predict(
            clinic / "run", write_csv(tmp_path / "few.csv", few), out=tmp_path / "a.csv"
        )
    )

    model = fedsift.load_model(clinic / "run")
    shares = [[float(row[f"p({name})"]) for name in model.classes] for row in some]
    np.testing.assert_allclose(shares[:2], model.probabilities(clinic / "rows.csv")[5:7], atol=1e-5)
    assert sum(shares[2]) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("method", sorted(METHODS.keys() - {"fedlsr"}))
def test_every_method_trains_on_a_table(method, clinic, train):
    first, *_, last = metrics(train(scene=clinic / "scene", method=method, rounds=3, workers=1))

    assert last["loss"] < first["loss"]


@pytest.mark.parametrize(
    "choice", [{"method": "fedlsr"}, {"model": "cnn"}, {"augment": "crop-flip"}]
)
def test_what_needs_images_is_refused_for_a_table(choice, clinic, train):
    with pytest.raises(fedsift.InputError, match=r"image.* table"):
        train(scene=clinic / "scene", **choice)


def test_mistakes_are_named_and_nothing_is_lost(clinic, small_scene, tmp_path):
    run, shard = shutil.copytree(clinic / "run", tmp_path / "run"), clinic / "scene" / "client-0"
    out, source = tmp_path / "audit.csv", clinic / "rows.csv"

    def refused(cause, verb, *arguments, **keywords):
        with pytest.raises(fedsift.InputError, match=cause):
            verb(*arguments, **keywords)

    refused("is a scene.*client-0", fedsift.audit, run, clinic / "scene", out=out)
    refused("has grey images.* a table", fedsift.audit, run, small_scene / "client-0", out=out)
    refused("is the file to predict on", fedsift.predict, run, source, out=source, force=True)
    refused("pass a file", fedsift.load_model(run).probabilities, np.zeros((1, 5)))
    assert list(tmp_path.iterdir()) == [run]
    out.with_suffix(".html").write_text("mine")
    refused("audit.html exists", fedsift.audit, run, shard, out=out)
    (run / "model.safetensors").write_bytes(b"cut short")
    refused("is damaged", fedsift.audit, run, shard, out=out, force=True)
    (run / "model.safetensors").unlink()
    refused("has not finished", fedsift.load_model, run)
    assert out.with_suffix(".html").read_text() == "mine"


def test_an_array_of_another_kind_is_refused(train):
    with pytest.raises(fedsift.InputError, match="uint8 images, samples x 8 x 8 x 1, not float64"):
        fedsift.load_model(train()).probabilities(np.zeros((2, 8, 8)))


def test_predictions_are_streamed(tmp_path):
    values = np.random.default_rng(0).normal(size=(2000, 2))
    np.savez(tmp_path / "known.npz", x=values[:1000], y=np.arange(1000) % 200)
    scene = fedsift.build(str(tmp_path / "known.npz"), clients=1, out=tmp_path / "scene")
    fedsift.run(scene=scene, out=tmp_path / "run", rounds=1, workers=1)
    peaks = []
    for rows in (600, 2000):
        np.savez(tmp_path / "new.npz", x=values[:rows])
        tracemalloc.start()
        out = fedsift.predict(tmp_path / "run", tmp_path / "new.npz", out=tmp_path / f"{rows}.csv")
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert len(out.read_bytes().splitlines()) == 1 + rows

    assert peaks[1] - peaks[0] < 1400 * 200 * 2  # half of what the further logits would take


def without_its_method(run, **changes):
    config = json.loads((run / "config.json").read_text()) | changes
    config["settings"]["method"] = "elsewhere:Method"
    known = {key: value for key, value in config.items() if value is not None}
    (run / "config.json").write_text(json.dumps(known))
    return run


@pytest.mark.parametrize("stored", [{}, {"method_builds_model": None}], ids=["now", "released"])
def test_a_model_needs_a_users_method_only_if_that_built_it(stored, train, caplog):
    images = np.arange(128, dtype=np.uint8).reshape(2, 8, 8)
    run = train(method="tests.plugins:Remembering", workers=1)
    expected = fedsift.load_model(run).probabilities(images)

    model = fedsift.load_model(without_its_method(run, **stored))

    np.testing.assert_array_equal(model.probabilities(images), expected)
    assert ("Going on without it" in caplog.text) == bool(stored)
    with pytest.raises(fedsift.InputError, match="Cannot import the method 'elsewhere:Method'"):
        fedsift.load_model(without_its_method(train(method="coteaching", workers=1), **stored))
