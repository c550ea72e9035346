"""What a client has released under differential privacy, in all its runs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar

from filelock import FileLock

from fedsift_base.files import sync_folder, write_whole
from fedsift_base.manifest import Manifest
from noisy_learning.privacy.accounting import Release, epsilon_of

Entry = tuple[str, Release]  # an operation, and what it has taken
Tally = Counter[tuple[str, float, float]]  # steps, by operation, noise multiplier and sample rate


class Spending(Manifest):
    FILE: ClassVar[str] = "ledger.json"
    KIND: ClassVar[str] = "privacy ledger"

    runs: dict[str, list[Entry]] = {}
    sizes: dict[str, int] = {}  # by run, the noised size that it told


class Ledger:
    """It belongs to the client and not to a shard, so it outlives corrected labels."""

    def __init__(self, folder: Path, *, durable: bool = True) -> None:
        self._folder, self._durable = folder, durable

    def entries(self, run: str) -> list[Entry]:
        return self._read().runs.get(run, [])

    def epsilon(self, delta: float, run: str = "", planned: Iterable[Entry] = ()) -> float:
        """What all runs have cost together or will have, once `run` has done all that it plans."""
        runs = self._read().runs
        own = _entries(_tally(runs.get(run, [])) | _tally(planned))
        others = [entry for name, entries in runs.items() if name != run for entry in entries]
        return epsilon_of([release for _, release in (*others, *own)], delta)

    def charge(self, run: str, entry: Entry, check: Callable[[Entry], None]) -> None:
        """Write it down, unless `check` raises, given the run's total of that kind with it."""
        with self._changing() as spending:
            tally = _tally([*spending.runs.get(run, []), entry])
            name, release = entry
            check((name, release._replace(steps=tally[name, *release[:2]])))
            spending.runs[run] = _entries(tally)

    def size(self, run: str) -> int | None:
        return self._read().sizes.get(run)

    def keep_size(self, run: str, size: int) -> None:
        with self._changing() as spending:
            spending.sizes[run] = size

    def _read(self) -> Spending:
        return (
            Spending.read(self._folder) if (self._folder / Spending.FILE).exists() else Spending()
        )

    @contextmanager
    def _changing(self) -> Iterator[Spending]:
        self._folder.mkdir(parents=True, exist_ok=True)
        with FileLock(self._folder / "lock", mode=0o666):
            yield (spending := self._read())
            content = spending.model_dump_json().encode()
            write_whole(self._folder / Spending.FILE, content, durable=self._durable)
            if self._durable:
                sync_folder(self._folder)


def _tally(entries: Iterable[Entry]) -> Tally:
    tally: Tally = Counter()
    for name, (multiplier, rate, steps) in entries:
        tally[name, multiplier, rate] += steps
    return tally


def _entries(tally: Tally) -> list[Entry]:
    return [(name, Release(noise, rate, steps)) for (name, noise, rate), steps in tally.items()]
