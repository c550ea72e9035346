"""What people see: a progress bar on a terminal, plain lines otherwise. Text is never markup."""

import logging
import re
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.console import Console, JustifyMethod
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text

from fedsift_base.events import Advanced, RoundFinished, log

# With the marks that reverse the reading direction, and a file name's undecodable bytes.
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
UNLIMITED_WIDTH = 10_000
SECONDS_BETWEEN_LINES = 5  # of progress, where there is no bar


def _plain(text: str, style: str = "") -> Text:
    return Text(CONTROL.sub("?", text), style=style)


def say(text: str) -> None:
    Console(soft_wrap=True).print(_plain(text))


def complain(text: str) -> None:
    Console(stderr=True, soft_wrap=True).print(_plain(f"Error: {text}", "red"))


def show_table(headings: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(headings):
        side: JustifyMethod = "left" if index < left else "right"
        table.add_column(_plain(heading), justify=side, overflow="fold")
    for row in rows:
        table.add_row(*map(_plain, row))
    Console(width=None if Console().is_terminal else UNLIMITED_WIDTH).print(table)


class _Display(logging.Handler):
    def __init__(self, bar: Progress, brief: bool) -> None:
        super().__init__()
        self._bar = bar
        self._brief = brief
        self._task = bar.add_task("Starting", total=None)
        self._last_line = time.time()

    def emit(self, record: logging.LogRecord) -> None:
        text, console = record.getMessage(), self._bar.console
        event = getattr(record, "event", None)
        if isinstance(event, RoundFinished) and console.is_terminal:
            event = Advanced(text=text, done=event.round, total=event.rounds)
        if isinstance(event, Advanced):
            self._bar.update(self._task, description=text, completed=event.done, total=event.total)
            if not console.is_terminal and record.created > self._last_line + SECONDS_BETWEEN_LINES:
                self._last_line = record.created
                console.print(_plain(text))
        elif record.levelno >= logging.WARNING:
            console.print(_plain(f"Warning: {text}", "yellow"))
        elif not self._brief or record.name.endswith(".demo"):
            console.print(_plain(text))


@contextmanager
def showing_progress(
    *, verbose: bool = False, brief: bool = False, stderr: bool = False
) -> Iterator[None]:
    """`stderr` keeps the standard output free for a program to read."""
    console = Console(soft_wrap=True, stderr=stderr)
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeRemainingColumn()
    is_hidden = not console.is_terminal
    with Progress(*columns, console=console, transient=True, disable=is_hidden) as bar:
        display = _Display(bar, brief)
        log.addHandler(display)
        log.setLevel(logging.DEBUG if verbose else logging.INFO)
        try:
            yield
        finally:
            log.removeHandler(display)
