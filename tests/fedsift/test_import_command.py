import json
import sys

import pytest

from fedsift.cli import main
from tests.noisy_data.importing.sources import write, write_images

MARKUP = "[red]a[/red]\x1b[2J\u202e"


@pytest.fixture
def call(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)

    def run(command):
        monkeypatch.setattr(sys, "argv", ["fedsift", *command.split()])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code, "".join(capsys.readouterr())

    return run


def test_import_and_build_take_the_reading_flags(call, tmp_path):
    rows = [f"{n},{n % 2},{n},{n},{'xy'[n % 2]},{'ab'[n % 2]}" for n in range(10)]
    write(tmp_path / "t.csv", "\n".join(["id,code,p,q,site,dx", *rows]))
    flags = "t.csv --label-column dx --ignore p --ignore q --categorical code"

    code, text = call(f"import {flags} --holdout 0.2 --out shard")

    assert (code, "Categories: 'code', 'site'." in text, "Imported 8 rows" in text) == (0, 1, 1)
    assert json.loads(call("inspect shard --json")[1])["classes"] == ["a", "b"]
    assert call(f"build {flags} --partition column=site --out scene")[0] == 0
    assert "client-1 holds site = y." in call("inspect scene")[1]


def test_a_users_text_is_never_markup(call, tmp_path):
    write(tmp_path / "t.csv", f"a,site,label\n1,{MARKUP},{MARKUP}\n2,{MARKUP},b\n[/b],x,b\n")

    results = [
        call("import t.csv --out shard"),
        call("import t.csv --skip-bad --out shard"),
        call("inspect shard"),
        call("build t.csv --skip-bad --partition column=site --out scene"),
    ]

    assert [code for code, _ in results] == [2, 0, 0, 0]
    assert "row 4: '[/b]'" in results[0][1]
    for _, text in results[1:]:
        assert "[red]a[/red]?[2J?" in text
        assert "\x1b" not in text


def test_a_terminal_shows_a_bar_and_a_log_does_not(call, tmp_path, monkeypatch):
    write_images(tmp_path / "scans", ["cat/1.png", "dog/2.png"])

    assert "\x1b" not in call("import scans --out plain")[1]
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    text = call("import scans --out shard")[1]

    assert "Read 2 of 2 images" in text
    assert "\u2501" in text
