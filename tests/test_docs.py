"""The manual's examples, run as written."""

import re
import sys

import pytest

from tests.conftest import ROOT
from tests.pages import blocks, commands, enter
from tests.support import metrics, read_csv

PAGES = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_commands(page):
        for words in commands(page):
            if "--on" not in words:
                enter(words)

    return run_commands


def test_running(follow, tmp_path):
    follow("running.md")
    exec("".join(blocks("running.md", "python")), {})

    assert len(metrics(tmp_path / "runs" / "direct")) == 15
    assert len(metrics(tmp_path / "runs" / "from-python")) == 5


def test_reports(follow, tmp_path):
    follow("reports.md")

    results = read_csv(tmp_path / "report-files" / "results.csv")
    assert [(row["strategy"], row["noise"]) for row in results] == [
        ("weighted-fedavg", "local-sym=0.3,0.5"),
        ("chunked", "local-sym=0.3,0.5"),
    ]
    assert (tmp_path / "scene.png").read_bytes().startswith(b"\x89PNG")


def test_extending(follow, tmp_path):
    (tmp_path / "mine.py").write_text("\n\n".join(blocks("extending.md", "python")))

    follow("extending.md")

    lines = metrics(tmp_path / "runs" / "mine")
    assert lines[-1]["loss"] < lines[0]["loss"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    def leads_somewhere(file, anchor):
        target = page.parent / file if file else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text())

    assert [link for link in links if not leads_somewhere(*link)] == []


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
