"""The manual's examples, run as written."""

import re
import shlex
import sys

import pytest

from fedsift.cli import main
from tests.conftest import ROOT
from tests.support import metrics

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


@pytest.fixture
def follow(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run_commands(page):
        for line in "".join(blocks(page, "sh")).replace("\\\n", "").splitlines():
            if line.startswith("fedsift") and "--on" not in line:
                monkeypatch.setattr(sys, "argv", shlex.split(line, comments=True))
                with pytest.raises(SystemExit, match=r"^0$"):
                    main()

    return run_commands


def test_running(follow, tmp_path):
    follow("running.md")
    exec("".join(blocks("running.md", "python")), {})

    assert len(metrics(tmp_path / "runs" / "direct")) == 15
    assert len(metrics(tmp_path / "runs" / "from-python")) == 5


def test_extending(follow, tmp_path):
    (tmp_path / "mine.py").write_text("\n\n".join(blocks("extending.md", "python")))

    follow("extending.md")

    lines = metrics(tmp_path / "runs" / "mine")
    assert lines[-1]["loss"] < lines[0]["loss"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())

    assert [target for target in targets if not (page.parent / target).exists()] == []
