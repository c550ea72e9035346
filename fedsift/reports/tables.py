"""The tables of a section, and their LaTeX. The page's template sets them in HTML."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase
from typing import NamedTuple

from fed_protocol.run_format import LAST
from fedsift.reports.paper import TITLE, Comparison
from fedsift.reports.pooling import SCENE, TRAINING, Estimate, Key, Pool, Section

MAX_PARTITIONS, MAX_SCENES = 4, 3  # side by side

# LaTeX
ROWS_A_PAGE = 40
ESCAPES = {
    **{special: f"\\{special}" for special in "&%$#_{}"},
    **{active: f"{{{active}}}" for active in "[]*`!?"},  # after \\, or as half of a ligature
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': "''",
    "±": r"$\pm$",
}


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
    scenes = {pool.key(SCENE) for pool in section.pools}
    if len(scenes) == 1 or (training and len(scenes) <= MAX_SCENES):
        down, across = ["strategy", "method", *section.varying(["settings"])], [*SCENE]
    else:
        down, across = ["noise", *training], ["partition"]
    pools = sorted(section.pools, key=lambda pool: pool.rank(across))
    spans = list(dict.fromkeys(pool.key(across) for pool in pools))
    tables = []
    for start in range(0, len(spans), MAX_PARTITIONS):
        shown = [pool for pool in pools if pool.key(across) in spans[start:][:MAX_PARTITIONS]]
        nearest = _nearest({pool: paper[pool] for pool in shown if pool in paper})
        tables.append(_Builder(shown, down, across, nearest).table(section))
    return tables


def percent(estimate: Estimate) -> str:
    deviation = "" if estimate.deviation is None else f" ± {100 * estimate.deviation:.2f}"
    return f"{100 * estimate.mean:.2f}{deviation}"


@dataclass
class _Builder:
    pools: list[Pool]
    down: list[str]
    across: list[str]
    paper: Mapping[Pool, Comparison]
    marks: dict[str, str] = field(default_factory=dict)  # by note

    @property
    def seed_counts(self) -> set[int]:
        return {len(pool.runs) for pool in self.pools}

    def table(self, section: Section) -> Table:
        down, across = self.down, self.across
        grid = {(pool.key(down), pool.key(across)): pool for pool in self.pools}
        spans = {span: self._columns(span) for _, span in grid}
        ordered = sorted(self.pools, key=lambda pool: pool.rank(down))
        rows, above = list[Row](), ""
        for key in dict.fromkeys(pool.key(down) for pool in ordered):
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
            notes={mark: note for note, mark in self.marks.items()},
        )

    def _columns(self, span: Key) -> list[str]:
        has_paper = any(pool.key(self.across) == span for pool in self.paper)
        return ["Last 10", "Best"] + ["Final"] * (len(self.across) > 1) + ["Paper"] * has_paper

    def _cell(self, pool: Pool, column: str) -> Cell:
        if column == "Paper":
            return self._paper_cell(self.paper[pool]) if pool in self.paper else Cell()
        if column != "Last 10":
            measure = "accuracy_best" if column == "Best" else "accuracy"
            return Cell(f"{100 * pool.estimate(measure).mean:.2f}")
        place = [self.down[0], *self.across]
        rivals = [p.estimate().mean for p in self.pools if p.key(place) == pool.key(place)]
        is_best = len(rivals) > 1 and round(pool.estimate().mean, 4) == round(max(rivals), 4)
        seeds = f" [{len(pool.runs)}]" if len(self.seed_counts) > 1 else ""
        return Cell(percent(pool.estimate()) + seeds, is_best)

    def _paper_cell(self, comparison: Comparison) -> Cell:
        table, text = comparison.published.table, percent(comparison.published.accuracy)
        if comparison.differences:
            note = f"Not comparable with the paper's Table {table}: {comparison.describe()}."
        else:
            note = f"Comparable: the protocol is that of the paper's Table {table}."
        turn, letter = divmod(len(self.marks), len(ascii_lowercase))
        mark = self.marks.setdefault(note, ascii_lowercase[letter] * (turn + 1))
        is_faint = bool(comparison.differences)
        return Cell(f"({text})" if is_faint else text, is_faint=is_faint, mark=mark)

    def _caption(self, section: Section, has_bold: bool) -> str:
        factors = [pool.factors for pool in self.pools]
        rounds = {int(each["rounds"]) for each in factors}
        usual = section.usual.get("rounds")
        length = f", {usual} round{'s' * (usual != '1')}" if usual else ""
        length += " unless stated" if usual and rounds != {int(usual)} else ""
        if len(self.seed_counts) > 1:
            seeds = "Mean ± deviation over the number of seeds in brackets."
        elif self.seed_counts == {1}:
            seeds = "One seed."
        else:
            seeds = f"Mean ± deviation over {max(self.seed_counts)} seeds."
        sentences = {
            f"Accuracy (%) on {section.subject()}{length}. {seeds}": True,
            "Last 10 is the mean of the last ten rounds, and Best is the best round.": True,
            "In a run of ten rounds or fewer, Last 10 includes the first.": min(rounds) <= LAST,
            "Scores on clients' held-out data use labels that may be wrong.": any(
                each["scored-on"] != "test" for each in factors
            ),
            f"Bold is the highest for each {self.down[0]}.": has_bold,
            f'Paper is the last-10 figure of "{TITLE}", beside the run nearest to its protocol, '
            "and in parentheses if it is not comparable.": bool(self.paper),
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
        nearest.setdefault((pool.factors["noise"], pool.factors["partition"]), pool)
    return {p: each for p, each in paper.items() if p in nearest.values() or not each.differences}


def escape(text: str) -> str:
    """Any other letter than ASCII is spelt as its code, since pdfLaTeX stops at most of them."""
    letters = (
        ESCAPES.get(letter, letter if " " <= letter <= "~" else f"(U+{ord(letter):04X})")
        for letter in text
    )
    return "".join(letters).replace("--", "-{}-").replace(" ''", " ``")


def latex_of(table: Table) -> str:
    """For booktabs and graphicx. A long table becomes one float a page."""
    starts = range(0, len(table.rows), ROWS_A_PAGE)
    floats = [_latex_float(table, table.rows[start : start + ROWS_A_PAGE]) for start in starts]
    return "% Needs \\usepackage{booktabs,graphicx}\n" + "\n".join(floats)


def _latex_float(table: Table, rows: Sequence[Row]) -> str:
    columns = [column for own in table.spans.values() for column in own]
    titles, rules, edge = [""] * len(table.headings), [], len(table.headings)
    for title, own in table.spans.items():
        titles.append(rf"\multicolumn{{{len(own)}}}{{c}}{{{escape(title)}}}")
        rules.append(rf"\cmidrule(lr){{{edge + 1}-{edge + len(own)}}}")
        edge += len(own)
    lines = [
        r"\begin{table}[tp]",
        r"\centering",
        rf"\caption{{{escape(table.caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(table.headings)}{'r' * len(columns)}}}",
        r"\toprule",
        _latex_row(titles),
        " ".join(rules),
        _latex_row([*table.headings, *columns]),
    ]
    for index, row in enumerate(rows):
        if row.starts_block or index == 0:
            lines.append(r"\midrule")
        lines.append(_latex_row([*map(escape, row.labels), *map(_latex_cell, row.cells)]))
    lines += [r"\bottomrule", r"\end{tabular}}", r"\par\smallskip\footnotesize\raggedright"]
    marks = {cell.mark for row in rows for cell in row.cells}
    lines += [rf"$^{{{m}}}$ {escape(note)}\par" for m, note in table.notes.items() if m in marks]
    return "\n".join([*lines, r"\end{table}", ""])


def _latex_row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _latex_cell(cell: Cell) -> str:
    text = rf"\textbf{{{escape(cell.text)}}}" if cell.is_best else escape(cell.text)
    return f"{text}$^{{{cell.mark}}}$" if cell.mark else text
