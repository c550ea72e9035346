"""A table as LaTeX, for booktabs and graphicx."""

from collections.abc import Sequence

from fedsift.reports.tables import Cell, Row, Table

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


def escape(text: str) -> str:
    """Any other letter than ASCII is spelt as its code, since pdfLaTeX stops at most of them."""
    letters = (
        ESCAPES.get(letter, letter if " " <= letter <= "~" else f"(U+{ord(letter):04X})")
        for letter in text
    )
    return "".join(letters).replace("--", "-{}-").replace(" ''", " ``")


def latex_of(table: Table) -> str:
    starts = range(0, len(table.rows), ROWS_A_PAGE)
    floats = [_float(table, table.rows[start : start + ROWS_A_PAGE]) for start in starts]
    return "% Needs \\usepackage{booktabs,graphicx}\n" + "\n".join(floats)


def _float(table: Table, rows: Sequence[Row]) -> str:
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
        _line(titles),
        " ".join(rules),
        _line([*table.headings, *columns]),
    ]
    for index, row in enumerate(rows):
        if row.starts_block or index == 0:
            lines.append(r"\midrule")
        lines.append(_line([*map(escape, row.labels), *map(_cell, row.cells)]))
    lines += [r"\bottomrule", r"\end{tabular}}", r"\par\smallskip\footnotesize\raggedright"]
    marks = {cell.mark for row in rows for cell in row.cells}
    lines += [rf"$^{{{m}}}$ {escape(note)}\par" for m, note in table.notes.items() if m in marks]
    return "\n".join([*lines, r"\end{table}", ""])


def _line(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _cell(cell: Cell) -> str:
    text = rf"\textbf{{{escape(cell.text)}}}" if cell.is_best else escape(cell.text)
    return f"{text}$^{{{cell.mark}}}$" if cell.mark else text
