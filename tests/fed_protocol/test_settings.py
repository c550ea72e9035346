import re

import pytest
import typer

from fed_protocol.settings import Settings, read_settings_file
from fedsift.cli import app
from fedsift.simulation.bundle import pyproject
from fedsift_base.errors import InputError
from strategies import STRATEGIES
from tests.conftest import ROOT


def test_pyproject_declares_every_setting_with_its_default():
    declared = pyproject()["tool"]["flwr"]["app"]["config"]

    assert declared == Settings().model_dump() | {"resume": ""}


def test_the_help_names_every_strategy():
    run = typer.main.get_command(app).commands["run"]
    (text,) = (each.help for each in run.params if each.name == "strategy")

    assert all(name in text for name in STRATEGIES)


def test_the_manuals_defaults_are_the_real_ones():
    page = (ROOT / "docs" / "settings.md").read_text()
    stated = {name: text.strip() for name, text in re.findall(r"\n\| `(.+?)` \|(.*?)\|", page)}

    assert Settings.parse(stated).given() == Settings().model_dump()


def test_all_problems_are_listed_with_the_nearest_name():
    with pytest.raises(InputError) as error:
        Settings.parse({"local-epoch": 2, "lr": -1, "order": "random"})

    for part in ("3 problems", "Did you mean 'local-epochs'?", "lr=-1", "'spread' or 'paper'"):
        assert part in str(error.value)


@pytest.mark.parametrize(
    "bad",
    [
        {"lr": "nan"},
        {"rounds": 0},
        {"rounds": 1.5},
        {"rounds": True},
        {"fraction": 1.5},
        {"seed": -1},
    ],
)
def test_bad_values_are_refused_by_name(bad):
    with pytest.raises(InputError, match=next(iter(bad))):
        Settings.parse(bad)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_settings_file_as_windows_saves_it(encoding, tmp_path):
    text = "local_epochs = 3\r\n[method-options]\r\nq = 0.5\r\n"
    (tmp_path / "a.toml").write_bytes(text.encode(encoding))

    settings = Settings.parse(read_settings_file(tmp_path / "a.toml"))

    assert settings.given() == {"local-epochs": 3, "method-options": "q=0.5"}


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"lr: 3", "not TOML"), (b"# \xe9", "not UTF-8"), (b" " * (2**20 + 1), "over 1 MiB")],
    ids=["syntax", "encoding", "size"],
)
def test_an_unreadable_settings_file_names_the_cause(content, cause, tmp_path):
    (tmp_path / "a.toml").write_bytes(content)

    with pytest.raises(InputError, match=cause):
        read_settings_file(tmp_path / "a.toml")
