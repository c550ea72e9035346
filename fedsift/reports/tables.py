"""The tables of a section, apart from how they are set in HTML or LaTeX."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import NamedTuple

from fed_protocol.run_format import LAST
from fedsift.reports.paper import TITLE, Comparison
from fedsift.reports.pooling import SCENE, TRAINING, Estimate, Pool, Section

MOST_PARTITIONS, MOST_SCENES = 4, 3  # side by side

Key = tuple[str, ...]


class Cell(NamedTuple):
    text: str = ""
    is_best: bool = False
    is_faint: bool = False
    mark: str = ""  # of a note


class Row(NamedTuple):
    labels: list[str]
    cells: list[Cell]
    starts_block: bool


@dataclass(frozen=True)
class Table:
    caption: str
    headings: list[str]  # of the labels
    spans: dict[str, list[str]]  # a scene's or a partition's name, and its columns
    rows: list[Row]
    notes: dict[str, str]  # by mark


def tables_of(section: Section, paper: Mapping[Pool, Comparison]) -> list[Table]:
    """Noise down and partitions across, as in the paper. A few scenes all go across instead."""
    training = section.varying(TRAINING)
    scenes = {_key(pool, SCENE) for pool in section.pools}
    if len(scenes) == 1 or (training and len(scenes) <= MOST_SCENES):
        down, across = ["strategy", "method", *section.varying(["settings"])], [*SCENE]
    else:
        down, across = ["noise", *training], ["partition"]
    pools = sorted(section.pools, key=lambda pool: pool.rank(across))
    spans = list(dict.fromkeys(_key(pool, across) for pool in pools))
    parts = [spans[at : at + MOST_PARTITIONS] for at in range(0, len(spans), MOST_PARTITIONS)]
    return [
        _Builder([p for p in pools if _key(p, across) in part], down, across, paper).table(section)
        for part in parts
    ]


def percent(estimate: Estimate) -> str:
    deviation = "" if estimate.deviation is None else f" ± {100 * estimate.deviation:.2f}"
    return f"{100 * estimate.mean:.2f}{deviation}"


def _key(pool: Pool, facets: Sequence[str]) -> Key:
    return tuple(pool.labels(facets).values())


class _Builder:
    def __init__(
        self,
        pools: list[Pool],
        down: list[str],
        across: list[str],
        paper: Mapping[Pool, Comparison],
    ) -> None:
        self._pools, self._down, self._across = pools, down, across
        self._paper = _nearest({pool: paper[pool] for pool in pools if pool in paper})
        self._seeds = {len(pool.runs) for pool in pools}
        self._marks: dict[str, str] = {}  # by note

    def table(self, section: Section) -> Table:
        down, across = self._down, self._across
        grid = {(_key(pool, down), _key(pool, across)): pool for pool in self._pools}
        spans = {span: self._columns(span) for _, span in grid}
        ordered = sorted(self._pools, key=lambda pool: pool.rank(down))
        rows, above = list[Row](), ""
        for key in dict.fromkeys(_key(pool, down) for pool in ordered):
            cells = [
                self._cell(grid[key, span], column) if (key, span) in grid else Cell("-")
                for span, columns in spans.items()
                for column in columns
            ]
            block = key[0] if len(down) > 1 else key[0].partition("=")[0]
            first = "" if block == above and len(down) > 1 else key[0]
            rows.append(Row([first, *key[1:]], cells, bool(rows) and block != above))
            above = block
        return Table(
            caption=self._caption(section, any(c.is_best for row in rows for c in row.cells)),
            headings=[facet.capitalize() for facet in down],
            spans={_span_title(span): columns for span, columns in spans.items()},
            rows=rows,
            notes={mark: note for note, mark in self._marks.items()},
        )

    def _columns(self, span: Key) -> list[str]:
        has_paper = any(_key(pool, self._across) == span for pool in self._paper)
        return ["Last 10", "Best"] + ["Final"] * (len(self._across) > 1) + ["Paper"] * has_paper

    def _cell(self, pool: Pool, column: str) -> Cell:
        if column == "Paper":
            return self._paper_cell(self._paper[pool]) if pool in self._paper else Cell()
        if column != "Last 10":
            measure = "accuracy_best" if column == "Best" else "accuracy"
            return Cell(f"{100 * pool.estimate(measure).mean:.2f}")
        place = [self._down[0], *self._across]
        rivals = [p.estimate().mean for p in self._pools if _key(p, place) == _key(pool, place)]
        is_best = len(rivals) > 1 and round(pool.estimate().mean, 4) == round(max(rivals), 4)
        seeds = f" [{len(pool.runs)}]" if len(self._seeds) > 1 else ""
        return Cell(percent(pool.estimate()) + seeds, is_best)

    def _paper_cell(self, comparison: Comparison) -> Cell:
        table, text = comparison.published.table, percent(comparison.published.accuracy)
        if comparison.differences:
            note = f"Not comparable with the paper's Table {table}: {comparison.describe()}."
        else:
            note = f"Comparable: the protocol is that of the paper's Table {table}."
        turn, letter = divmod(len(self._marks), len(ascii_lowercase))
        mark = self._marks.setdefault(note, ascii_lowercase[letter] * (turn + 1))
        if comparison.differences:
            return Cell(f"({text})", is_faint=True, mark=mark)
        return Cell(text, mark=mark)

    def _caption(self, section: Section, has_bold: bool) -> str:
        traits = [pool.traits for pool in self._pools]
        rounds = {int(each["rounds"]) for each in traits}
        usual = section.usual.get("rounds")
        length = f", {usual} round{'s' * (usual != '1')}" if usual else ""
        length += " unless stated" if usual and rounds != {int(usual)} else ""
        if len(self._seeds) > 1:
            seeds = "Mean ± deviation over the number of seeds in brackets."
        elif self._seeds == {1}:
            seeds = "One seed."
        else:
            seeds = f"Mean ± deviation over {max(self._seeds)} seeds."
        sentences = {
            f"Accuracy (%) on {section.subject()}{length}. {seeds}": True,
            "Last 10 is the mean of the last ten rounds, and Best is the best round.": True,
            "In a run of ten rounds or fewer, Last 10 includes the first.": min(rounds) <= LAST,
            "Scores on clients' held-out data use labels that may be wrong.": any(
                each["scored-on"] != "test" for each in traits
            ),
            f"Bold is the highest for each {self._down[0]}.": has_bold,
            f'Paper is the last-10 figure of "{TITLE}", beside the run nearest to its protocol, '
            "and in parentheses if it is not comparable.": bool(self._paper),
        }
        return " ".join(sentence for sentence, applies in sentences.items() if applies)


def _span_title(span: Key) -> str:
    return ", ".join(reversed(span)).replace(", unknown", ", noise unknown")


def _nearest(paper: Mapping[Pool, Comparison]) -> dict[Pool, Comparison]:
    """For each scene, the pools that are comparable, or else the one that differs least."""

    def distance(pool: Pool) -> tuple[int, int]:
        differences = paper[pool].differences
        return len(differences.keys() & {"strategy", "method"}), len(differences)

    nearest = dict[Key, Pool]()
    for pool in sorted(paper, key=distance):
        nearest.setdefault((pool.traits["noise"], pool.traits["partition"]), pool)
    return {p: each for p, each in paper.items() if p in nearest.values() or not each.differences}
