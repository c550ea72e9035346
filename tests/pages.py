"""The manual's examples, as a test can follow them."""

import re
import shlex
import sys
from unittest import mock

import pytest

from fedsift.cli import main
from tests.conftest import ROOT


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("fedsift")]


def enter(words):
    with mock.patch.multiple(sys, argv=words), pytest.raises(SystemExit, match=r"^0$"):
        main()
