"""The page in Chromium, by keyboard."""

import os
import re
import signal
import subprocess
import sys
from contextlib import contextmanager
from urllib.request import urlopen

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import fedsift
from fedsift.reviewing.server import listen, serving
from fedsift.reviewing.web import Site
from noisy_data.csv_out import from_text
from noisy_data.storage.shard import open_shard
from tests.conftest import ROOT
from tests.reviewing.clinic import CLASSES, MARKUP, labels_by_name, truth
from tests.support import read_csv, write_csv
from tests.tiny_backbones import write_text_model

OWN = ("http://127.0.0.1:", "data:")


@pytest.fixture
def open_page(browser):
    """Any script error, dialog, breach of the page's policy or request elsewhere fails the test."""
    context, faults = browser.new_context(), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
    context.on("console", lambda line: "Policy" in line.text and faults.append(line.text))
    context.on("request", lambda r: r.url.startswith(OWN) or faults.append(r.url))

    def opened(link):
        page = context.new_page()
        page.goto(link)
        page.wait_for_selector("body[aria-busy=false]")
        return page

    yield opened
    context.close()
    assert faults == []


def press(page, key):
    page.keyboard.press(key)
    page.wait_for_selector("body[aria-busy=false]")


def text(page, name):
    return page.text_content(f"#{name}")


@contextmanager
def command(*arguments, cwd):
    words = [sys.executable, "-m", "fedsift", "review", *arguments]
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    with subprocess.Popen(
        words, cwd=cwd, env=environment, stdout=subprocess.PIPE, text=True
    ) as run:
        try:
            yield (
                run,
                next(link[0] for line in run.stdout if (link := re.search(r"http:\S+", line))),
            )
        finally:
            run.kill()


@contextmanager
def served(session, out):
    with listen(0) as listener, serving(Site(session, out, "secret").app, listener) as address:
        yield f"{address}/?token=secret"


def review_by_truth(page, count):
    """Return the labels that were chosen, by sample."""
    chosen, true = {}, truth()
    for _ in range(count):
        name = text(page, "name")
        chosen[name] = true[name]
        press(page, "ArrowLeft" if text(page, "given") == true[name] else "ArrowRight")
    return chosen


def test_a_review_outlasts_a_kill_and_its_shard_trains(open_page, clinic, tmp_path):
    run, shard = clinic / "run", clinic / "ward"
    files = {file: file.read_bytes() for file in shard.rglob("*.*")}

    with command(run, shard, cwd=tmp_path) as (process, link):
        page = open_page(link)
        assert page.context.new_page().goto(link.partition("?")[0]).status == 403
        chosen = review_by_truth(page, 20)
        process.kill()
        process.wait()
        press(page, "ArrowRight")
        expect(page.locator("#problem")).to_contain_text("The review has stopped")
    with command(run, shard, cwd=tmp_path) as (process, new_link):
        page = open_page(new_link)
        assert text(page, "counts").startswith("20 of 320 reviewed")
        assert (
            page.request.get(new_link.partition("?")[0] + "?" + link.partition("?")[2]).status
            == 403
        )
        chosen |= review_by_truth(page, 5)
        share = text(page, "share")
        press(page, "Control+Enter")
        assert process.wait() == 0
        assert text(page, "corrected") == str(corrected := tmp_path / "ward-review" / "ward")

    before = labels_by_name(open_shard(shard))
    changed = {
        name: (before[name], label) for name, label in chosen.items() if label != before[name]
    }
    rows = read_csv(tmp_path / "ward-review" / "changes.csv")
    assert len(chosen) == 25 >= len(changed) > 20
    assert share == f"Real errors in the last 25: {len(changed) * 4}%"
    assert labels_by_name(open_shard(corrected)) == before | chosen
    cells = [[from_text(row[name]) for name in ("sample", "was", "label")] for row in rows]
    assert {sample: (was, label) for sample, was, label in cells} == changed
    assert [cell for row in rows for cell in row.values() if cell[0] in "=+-@"] == []
    assert {file: file.read_bytes() for file in shard.rglob("*.*")} == files
    assert fedsift.run(scene=corrected, out=tmp_path / "again", workers=1).accuracy > 0.6


def test_ctrl_c_ends_a_review_with_its_results(clinic, tmp_path):
    with command(clinic / "run", clinic / "ward", "--out", "mine", cwd=tmp_path) as (process, _):
        process.send_signal(signal.SIGINT)

        assert "Wrote the corrected shard mine/ward" in process.stdout.read()
        assert process.wait() == 0
    assert open_shard(tmp_path / "mine" / "ward").manifest.size == 320


def test_markup_in_a_table_stays_text_and_a_second_tab_overwrites_nothing(
    open_page, start, tmp_path
):
    session = start()
    with served(session, tmp_path / "review") as link:
        first, second = open_page(link), open_page(link)
        press(first, "ArrowRight")
        shown = first.inner_text("body")
        assert all(each in shown for each in (*CLASSES.values(), MARKUP, ";=1+1<i>"))
        assert first.locator("body img, body script, main i").count() == 0

        press(second, "ArrowLeft")

        expect(second.locator("#problem")).to_contain_text("Another tab")
        assert text(second, "name") == text(first, "name")
        assert (session.version, session.changed) == (1, 1)


def test_texts_are_shown_whole_as_text(open_page, start, tmp_path):
    words, tail = ("good", "bad"), f"\n{MARKUP} " + "and so on " * 150 + "the end"
    rows = [{"text": f"{words[n % 2]} {n}{tail}", "label": words[n % 2]} for n in range(30)]
    source = write_csv(tmp_path / "texts.csv", rows)
    shard = fedsift.import_data(source, text_column="text", out=tmp_path / "texts")
    backbone = write_text_model(tmp_path / "bert")
    fedsift.run(scene=shard, backbone=backbone, out=tmp_path / "run", workers=1)
    session = start(tmp_path / "run", shard)

    with served(session, tmp_path / "review") as link:
        page = open_page(link)

        assert text(page, "sample") == rows[session.question.index]["text"]
        expect(page.locator("aside p")).to_contain_text([MARKUP] * 6)
        assert page.locator("body img").count() == 0


def test_images_of_many_classes_take_one_key_for_each_action(open_page, start, tmp_path):
    labels, rng = np.arange(280) % 70, np.random.default_rng(0)
    images = rng.integers(200, size=(70, 8, 8))[labels] + rng.integers(50, size=(280, 8, 8))
    np.savez(tmp_path / "data.npz", x=images.astype(np.uint8), y=[f"kind {n}" for n in labels])
    shard = fedsift.import_data(tmp_path / "data.npz", out=tmp_path / "images")
    fedsift.run(scene=shard, model="linear", out=tmp_path / "run", workers=1)
    session = start(tmp_path / "run", shard)

    with served(session, tmp_path / "review") as link:
        page = open_page(link)
        shown = Image.open(urlopen(page.get_attribute("#sample img", "src")))
        np.testing.assert_array_equal(shown.convert("L"), images[session.question.index])
        assert page.locator("aside img").count() == 3 + 4
        for name in ("kind 3", "kind 60"):
            press(page, page.text_content(f"#classes button[title='{name}'] kbd"))
        press(page, "/")
        page.keyboard.type("d 69")
        press(page, "Enter")
        assert [each.label for each in session.decisions] == ["kind 3", "kind 60", "kind 69"]

        skipped = text(page, "name")
        press(page, "ArrowDown")
        assert (text(page, "skipped"), text(page, "name") != skipped) == (
            "Bring back 1 skipped",
            True,
        )
        press(page, "Backspace")
        assert text(page, "name") == skipped
        for _ in range(3):  # held down
            page.keyboard.down("ArrowLeft")
            page.wait_for_selector("body[aria-busy=false]")
        assert len(session.decisions) == 4
