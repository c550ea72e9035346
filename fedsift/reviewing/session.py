"""A review's state: the labels so far, and the sample to look at. It follows from the journal."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from scipy.special import expit

from fedsift.reviewing.journal import Action, Entry, Journal
from fedsift.reviewing.neighbours import Neighbours
from fedsift.reviewing.ranking import Evidence
from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.schema.names import name_key
from noisy_data.schema.task import Ints


class Status(IntEnum):
    WAITING = 0
    SKIPPED = 1
    DECIDED = 2


@dataclass(frozen=True)
class Question:
    """The sample on show. It stays until it is answered, whatever the ranking does meanwhile."""

    index: int
    suggested: int
    score: float
    is_flagged: bool


class Session:
    """One thread at a time may use it.

    Attributes:
        labels: As corrected so far.
        steps: The entries that no undo has taken back, each with the samples that it moved.
        decisions: Those of them that settled a label.
    """

    def __init__(self, evidence: Evidence, journal: Journal) -> None:
        self.findings, self._journal = evidence.findings, journal
        self.shard, self.classes = self.findings.shard, self.findings.classes
        self.given, self.labels = self.findings.labels, self.findings.labels.copy()
        self.status = np.full(len(self.given), Status.WAITING, np.int8)
        self.steps: list[tuple[Entry, Ints]] = []
        self.decisions: list[Entry] = []
        self.changed = 0
        self.verdicts, self._rank_again = evidence.verdicts, evidence.rank_again
        self._ranked_labels, self._ranker = self.given, ThreadPoolExecutor(1)
        self._neighbours = Neighbours(evidence.features, self.shard.groups)
        self._positions = {name_key(name): place for place, name in enumerate(self.classes)}
        self._replay()
        self._refresh_ranking()
        self.question = self._next_question()

    @property
    def version(self) -> int:
        """Changes with every action, so that a page can show that it is up to date."""
        return len(self._journal.entries)

    def act(self, action: Action, label: int | None = None) -> None:
        """Store the action, and then move on. One that has nothing to act on is passed over."""
        entry = Entry(action=action)
        if action in ("label", "skip") and self.question:
            index = self.question.index
            name = None if label is None else self.classes[label]
            entry = Entry(
                action=action, index=index, was=self.classes[self.given[index]], label=name
            )
        if not self._is_possible(entry):
            return
        self._journal.append(entry)
        self.question = self._next_question(self._apply(entry))
        self._ranker.submit(self._refresh_ranking)  # on a large shard it takes too long to wait for

    def neighbours(self, question: Question, count: int) -> list[list[int]]:
        """Those under the given label, and those under the suggested one.

        Flagged samples are left out until they are decided: the nearest to a wrong label are
        often the same mistake.
        """
        trusted = (self.status == Status.DECIDED) | ~self.verdicts.flagged
        sides = self.given[question.index], question.suggested
        pools = [trusted & (self.labels == label) for label in sides]
        return self._neighbours.nearest(question.index, pools, count)

    def wait_for_ranking(self) -> None:
        self._ranker.submit(lambda: None).result()

    def close(self) -> None:
        self._ranker.shutdown(cancel_futures=True)

    def _replay(self) -> None:
        for position, entry in enumerate(self._journal.entries):
            if entry.label is not None and name_key(entry.label) not in self._positions:
                raise InputError(
                    f"{self._journal.path} has the class {entry.label!r}, which the run has not. "
                    "Pass the run that this review began with, or choose another --out."
                )
            if not self._is_possible(entry):
                raise self._journal.damaged(position)
            self._apply(entry)
        for entry in self.decisions:
            now = self.classes[self.given[entry.index]]
            if name_key(now) not in (name_key(entry.was or ""), name_key(entry.label or "")):
                raise InputError(
                    f"Sample {entry.index} was labelled {entry.was!r} when it was reviewed in "
                    f"{self._journal.path.parent}, and is {now!r} in {self.shard.folder}. Pass "
                    "the shard that was reviewed, or choose another --out."
                )

    def _is_possible(self, entry: Entry) -> bool:
        if entry.action == "undo":
            return bool(self.steps)
        if entry.action == "revisit":
            return bool((self.status == Status.SKIPPED).any())
        if entry.index is None or entry.index >= len(self.status):
            return False
        has_label = entry.label is not None
        return self.status[entry.index] == Status.WAITING and has_label == (entry.action == "label")

    def _apply(self, entry: Entry) -> int | None:
        """Return the sample whose answer was undone, if any."""
        if entry.action == "undo":
            undone, rows = self.steps.pop()
            self.status[rows] = Status.SKIPPED if undone.action == "revisit" else Status.WAITING
            self.labels[rows] = self.given[rows]
            if undone.action == "label":
                self.changed -= is_change(self.decisions.pop())
            return undone.index
        if entry.action == "revisit":
            rows = np.flatnonzero(self.status == Status.SKIPPED)
            self.status[rows] = Status.WAITING
        else:
            rows = np.array([entry.index])
            self.status[rows] = Status.SKIPPED if entry.label is None else Status.DECIDED
        if entry.label is not None:
            self.labels[rows] = self._positions[name_key(entry.label)]
            self.decisions.append(entry)
            self.changed += is_change(entry)
        self.steps.append((entry, rows))
        return None

    def _next_question(self, index: int | None = None) -> Question | None:
        verdicts, waiting = self.verdicts, np.flatnonzero(self.status == Status.WAITING)
        if not len(waiting):
            return None
        if index is None:
            index = int(waiting[verdicts.log_odds[waiting].argmax()])
        score, is_flagged = float(expit(verdicts.log_odds[index])), bool(verdicts.flagged[index])
        return Question(index, int(verdicts.suggested[index]), score, is_flagged)

    def _refresh_ranking(self) -> None:
        labels = self.labels.copy()
        if self._rank_again and not np.array_equal(labels, self._ranked_labels):
            try:
                self.verdicts, self._ranked_labels = self._rank_again(labels), labels
            except Exception:  # nobody waits for this thread's result
                log.exception("Could not rank the queue again. It keeps its order.")


def is_change(decision: Entry) -> bool:
    return decision.label != decision.was
