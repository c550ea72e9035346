"""The final models' scores: a table for each section, and each run's classes and clients."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from fedsift.reports.loading import Run
from fedsift.reports.pooling import Estimate, Pool, Section
from fedsift.reports.tables import Cell, Row, Table, percent
from noisy_learning.metrics.scores import CLASS_MEASURES, MEASURES

MOST_RUNS, MOST_ROWS, MOST_IN_MATRIX = 20, 30, 15  # on the page; the CSV files have all


class Listing(NamedTuple):
    title: str
    headings: list[str]
    rows: list[list[str]]


def score_tables(section: Section) -> Iterator[Table]:
    """A table, unless all runs are from before these scores."""
    pools = [pool for pool in section.pools if pool.known("balanced_accuracy")]
    facets = section.varying() or ["strategy", "method"]
    rows = [
        Row(list(pool.key(facets)), [_cell(pool, name) for name in MEASURES], False)
        for pool in pools
    ]
    caption = (
        f"The final model's scores (%) on {section.subject()}, with the deviation over seeds where "
        "there are several. Majority accuracy is that of always answering the commonest label."
    )
    headings = [facet.capitalize() for facet in facets]
    if rows:
        yield Table(caption, headings, {"Final model": list(MEASURES.values())}, rows, {})


def run_listings(runs: Sequence[Run]) -> dict[str, list[Listing]]:
    scored = [run for run in runs if run.summary.per_class]
    return {run.name: list(_listings(run)) for run in scored[:MOST_RUNS]}


def _listings(run: Run) -> Iterator[Listing]:
    summary, classes = run.summary, list(run.summary.per_class)
    by_class = [
        [name, f"{each.support:,}", *(_share(getattr(each, key)) for key in CLASS_MEASURES)]
        for name, each in summary.per_class.items()
    ]
    yield _cut("Each class (%)", ["Class", "Samples", *CLASS_MEASURES.values()], by_class)
    if summary.confusion and len(classes) <= MOST_IN_MATRIX:
        pairs = zip(classes, summary.confusion, strict=True)
        rows = [[name, *(f"{count:,}" for count in row)] for name, row in pairs]
        yield Listing("Labels down, predictions across", ["", *classes], rows)
    by_client = [
        [name, each.evaluated_on, f"{each.size:,}", *(_share(getattr(each, k)) for k in MEASURES)]
        for name, each in summary.per_client.items()
    ]
    if by_client:
        headings = ["Client", "Scored on", "Samples", *MEASURES.values()]
        yield _cut("Each client (%). Its own labels may be wrong", headings, by_client)


def _cut(title: str, headings: list[str], rows: list[list[str]]) -> Listing:
    more = f": the first {MOST_ROWS} of {len(rows):,}" if len(rows) > MOST_ROWS else ""
    return Listing(title + more, headings, rows[:MOST_ROWS])


def _cell(pool: Pool, measure: str) -> Cell:
    estimate = pool.known(measure)
    return Cell(percent(estimate) if estimate else "-")


def _share(value: float | None) -> str:
    return "-" if value is None else percent(Estimate(value, None))
