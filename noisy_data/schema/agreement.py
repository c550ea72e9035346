"""How parties that imported their own files come to one task: by name, and from aggregates."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from noisy_data.schema.columns import CATEGORY, NUMBER, Column
from noisy_data.schema.names import name_key
from noisy_data.schema.task import Ints, Task
from noisy_data.storage.shard import Shard

MAX_NAMED = 10
FAR = 4.0  # deviations between two clients' means, beyond which their units are in doubt
KINDS = {NUMBER: "numbers", CATEGORY: "categories"}


def shareable(shard: Shard, fewest_rows: int) -> Task:
    """The shard's task, without any statistic or category that stands for too few rows."""
    task = shard.manifest.task
    if not task.columns:
        return task
    columns = []
    for column, cells in zip(task.columns, shard.inputs.T, strict=True):
        if column.count < fewest_rows:
            column = column.model_copy(update={"count": 0, "mean": 0.0, "std": 0.0})
        if column.kind == CATEGORY:
            rows = np.bincount(cells[cells >= 0].astype(int), minlength=len(column.categories))
            common = [c for c, n in zip(column.categories, rows, strict=True) if n >= fewest_rows]
            column = column.model_copy(update={"categories": tuple(common)})
        columns.append(column)
    return Task.of_table(task.classes, columns, task.fixed_classes)


def differences(own: Task, agreed: Task) -> list[str]:
    """Why `own` does not fit a run's task, as phrases that follow its holder's name."""
    owner = "the run"
    kinds = {key: (column, owner) for key, column in _filled(agreed).items()}
    return _of_inputs(own, agreed, owner) + _of_kinds(own, kinds) + _of_classes(own, agreed, owner)


def class_positions(own: Task, agreed: Task) -> Ints:
    """Where each of the `own` classes stands among the `agreed` ones."""
    positions = {name_key(name): position for position, name in enumerate(agreed.classes)}
    return np.array([positions[name_key(name)] for name in own.classes], dtype=np.int64)


def mismatches(tasks: Mapping[str, Task], standard: str = "") -> list[str]:
    """Name each party that differs from the `standard` one or, without that, from the most."""
    usual = standard or _commonest({name: _form(task) for name, task in tasks.items()})
    lists = {n: frozenset(map(name_key, t.classes)) for n, t in tasks.items() if t.fixed_classes}
    keeper = standard or _commonest(lists)
    filled = {name: _filled(task) for name, task in tasks.items()}
    kinds = {}
    for key in {key for own in filled.values() for key in own}:
        holder = _commonest({name: own[key].kind for name, own in filled.items() if key in own})
        kinds[key] = filled[holder][key], holder
    return [
        f"{name} {difference}."
        for name, task in tasks.items()
        for difference in _of_inputs(task, tasks[usual], usual)
        + _of_kinds(task, kinds)
        + (_of_classes(task, tasks[keeper], keeper) if keeper else [])
    ]


def pooled(tasks: Sequence[Task], sizes: Sequence[int], classes: Sequence[str] = ()) -> Task:
    """The task of parties without a mismatch. It has `classes`, or else all of theirs."""
    first, fixed = tasks[0], [task.classes for task in tasks if task.fixed_classes]
    classes = classes or _union([*fixed, *(task.classes for task in tasks)])
    if first.columns:
        by_name = [{name_key(column.name): column for column in task.columns} for task in tasks]
        columns = [_pooled_column([own[key] for own in by_name]) for key in by_name[0]]
        return Task.of_table(classes, columns, bool(fixed))
    mean, std = _moments([task.mean for task in tasks], [task.std for task in tasks], sizes)
    scaling = {"mean": tuple(mean.tolist()), "std": tuple(std.tolist())}
    return first.model_copy(
        update={"classes": tuple(classes), "fixed_classes": bool(fixed), **scaling}
    )


def doubts(tasks: Mapping[str, Task]) -> list[str]:
    """What may be a mismatch, and may as well be how the clients' data differ."""
    found = []
    has_list = len(tasks) < 2 or any(task.fixed_classes for task in tasks.values())
    holders = Counter(name_key(name) for task in tasks.values() for name in task.classes)
    for name, task in {} if has_list else tasks.items():
        if alone := [each for each in task.classes if holders[name_key(each)] == 1]:
            found.append(
                f"Only {name} has the class(es) {_listed(alone)}. If others spell them otherwise, "
                "all should import with the same --classes."
            )
    first_seen: dict[str, tuple[Column, str]] = {}
    for name, task in tasks.items():
        for key, own in _filled(task).items():
            other, holder = first_seen.setdefault(key, (own, name))
            if 0 < FAR * max(own.std, other.std) < abs(own.mean - other.mean):
                found.append(
                    f"The column '{own.name}' has a mean of {own.mean:.4g} at {name}, and of "
                    f"{other.mean:.4g} at {holder}. Check that they use the same unit."
                )
    return found


def _of_inputs(own: Task, other: Task, owner: str) -> list[str]:
    if _form(own) == _form(other):
        return []
    if not (own.columns and other.columns):
        return [f"has {_inputs_in_words(own)}, but {owner} has {_inputs_in_words(other)}"]
    ours, theirs = ([column.name for column in task.columns] for task in (own, other))
    found = []
    if lacking := _lacking(theirs, ours):
        found.append(f"lacks the column(s) {_listed(lacking)}, which {owner} has")
    if extra := _lacking(ours, theirs):
        found.append(f"has the column(s) {_listed(extra)}, which {owner} has not")
    return found


def _of_kinds(own: Task, kinds: Mapping[str, tuple[Column, str]]) -> list[str]:
    found = []
    for key, column in _filled(own).items():
        other, owner = kinds.get(key, (column, ""))
        if column.kind != other.kind:
            found.append(
                f"has {KINDS[column.kind]} in the column '{column.name}', "
                f"but {owner} has {KINDS[other.kind]}"
            )
    return found


def _of_classes(own: Task, other: Task, owner: str) -> list[str]:
    found = []
    if strange := _lacking(own.classes, other.classes):
        found.append(f"has the class(es) {_listed(strange)}, which {owner} has not")
    if own.fixed_classes and (lacking := _lacking(other.classes, own.classes)):
        found.append(f"has a class list without {_listed(lacking)}, which {owner} has")
    return found


def _form(task: Task) -> Hashable:
    return frozenset(name_key(column.name) for column in task.columns) or task.shape


def _inputs_in_words(task: Task) -> str:
    height, width, channels = task.shape
    colours = {1: "grey", 3: "colour"}.get(channels, f"{channels}-channel")
    return "a table" if task.columns else f"{colours} images, {width} wide and {height} high"


def _filled(task: Task) -> dict[str, Column]:
    """An empty column has no kind of its own."""
    return {name_key(column.name): column for column in task.columns if column.count}


def _pooled_column(columns: Sequence[Column]) -> Column:
    filled = [column for column in columns if column.count]
    if not filled:
        return columns[0]
    counts = [column.count for column in filled]
    mean, std = _moments([c.mean for c in filled], [c.std for c in filled], counts)
    categories = _union(column.categories for column in filled)
    facts = {"count": sum(counts), "mean": float(mean), "std": float(std), "categories": categories}
    return filled[0].model_copy(update=facts)


def _moments(
    means: ArrayLike, stds: ArrayLike, sizes: Sequence[int]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    means, stds = np.array(means, float), np.array(stds, float)
    if (means == means[0]).all() and (stds == stds[0]).all():  # shards of one scene: to the bit
        return means[0], stds[0]
    mean = np.average(means, axis=0, weights=sizes)
    return mean, np.sqrt(np.average(stds**2 + (means - mean) ** 2, axis=0, weights=sizes))


def _commonest(values: Mapping[str, Hashable]) -> str:
    """The first party that has the commonest value."""
    counts = Counter(values.values())
    return max(values, key=lambda name: counts[values[name]], default="")


def _union(lists: Iterable[Sequence[str]]) -> tuple[str, ...]:
    spellings: dict[str, str] = {}
    for names in lists:
        for name in names:
            spellings.setdefault(name_key(name), name)
    return tuple(spellings.values())


def _lacking(names: Sequence[str], among: Sequence[str]) -> list[str]:
    known = set(map(name_key, among))
    return [name for name in names if name_key(name) not in known]


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return ", ".join(map(repr, names[:MAX_NAMED])) + more
