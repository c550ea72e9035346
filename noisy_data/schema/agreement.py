"""How parties that imported their own files come to one task: by name, and from aggregates."""

from collections.abc import Mapping, Sequence

import numpy as np

from fedsift_base.errors import InputError
from fedsift_base.events import log
from noisy_data.schema.doubts import doubts
from noisy_data.schema.input_types import INPUT_TYPES
from noisy_data.schema.names import commonest, lacking, listed, name_key, union
from noisy_data.schema.task import Ints, Task
from noisy_data.storage.shard import Shard

TEST_SHARD = "the test shard"


def agree(tasks: Mapping[str, Task], sizes: Sequence[int], test: Task | None = None) -> Task:
    """The task of a new run among the named clients. A mismatch is raised, and a doubt logged."""
    if found := mismatches({TEST_SHARD: test, **tasks}, TEST_SHARD) if test else mismatches(tasks):
        heading = (
            "The parties' data do not match. Import again with the same --classes, "
            "--image-size and columns, or leave the client out."
        )
        raise InputError("\n  - ".join([heading, *found]), problems=found)
    for doubt in doubts(tasks):
        log.warning("%s", doubt.message)
    # The scaling is the clients' alone: nothing is learnt from the test shard's samples.
    task = pooled(list(tasks.values()), sizes, test.classes if test else ())
    if not task.classes:
        raise InputError(
            "Under --epsilon no client tells which classes it holds. Import with --classes, or "
            "give the coordinator a test shard."
        )
    if len(task.classes) < 2:
        raise InputError(f"All clients together have just one class, {task.classes[0]!r}.")
    return task


def shareable(shard: Shard, fewest_rows: int) -> Task:
    """The shard's task, without any statistic or category that stands for too few rows."""
    return shard.manifest.task.input_type.shareable(shard.inputs, fewest_rows)


def blank(task: Task, *, strictly: bool) -> Task:
    """The task without statistics. `strictly`, also without names that the samples gave it."""
    task = task.input_type.blank(strictly=strictly)
    is_listed = task.fixed_classes or task.dataset not in INPUT_TYPES
    return task if is_listed or not strictly else task.model_copy(update={"classes": ()})


def differences(own: Task, agreed: Task) -> list[str]:
    """Why `own` does not fit a run's task, as phrases that follow its holder's name."""
    owner = "the run"
    conflicts = agreed.input_type.conflicts({"": own}, {owner: agreed}).get("", [])
    return _of_inputs(own, agreed, owner) + conflicts + _of_classes(own, agreed, owner)


def class_positions(own: Task, agreed: Task) -> Ints:
    """Where each of the `own` classes stands among the `agreed` ones."""
    positions = {name_key(name): position for position, name in enumerate(agreed.classes)}
    return np.array([positions[name_key(name)] for name in own.classes], dtype=np.int64)


def mismatches(tasks: Mapping[str, Task], standard: str = "") -> list[str]:
    """Name each party that differs from the `standard` one or, without that, from the most."""
    usual = standard or commonest({name: task.input_type.form() for name, task in tasks.items()})
    lists = {n: frozenset(map(name_key, t.classes)) for n, t in tasks.items() if t.fixed_classes}
    keeper = standard or commonest(lists)
    conflicts = tasks[usual].input_type.conflicts(tasks, tasks) if tasks else {}
    return [
        f"{name} {difference}."
        for name, task in tasks.items()
        for difference in _of_inputs(task, tasks[usual], usual)
        + conflicts.get(name, [])
        + (_of_classes(task, tasks[keeper], keeper) if keeper else [])
    ]


def pooled(tasks: Sequence[Task], sizes: Sequence[int], classes: Sequence[str] = ()) -> Task:
    """The task of parties without a mismatch. It has `classes`, or else all of theirs."""
    fixed = [task.classes for task in tasks if task.fixed_classes]
    classes = classes or union([*fixed, *(task.classes for task in tasks)])
    first = tasks[0].model_copy(update={"classes": tuple(classes), "fixed_classes": bool(fixed)})
    return first.input_type.pooled(tasks, sizes)


def _of_inputs(own: Task, other: Task, owner: str) -> list[str]:
    is_alike = own.input_type.form() == other.input_type.form()
    return [] if is_alike else own.input_type.differences(other, owner)


def _of_classes(own: Task, other: Task, owner: str) -> list[str]:
    found = []
    if strange := lacking(own.classes, other.classes):
        found.append(f"has the class(es) {listed(strange)}, which {owner} has not")
    if own.fixed_classes and (missing := lacking(other.classes, own.classes)):
        found.append(f"has a class list without {listed(missing)}, which {owner} has")
    return found
