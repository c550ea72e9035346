"""The numbers as CSV, a row for each thing. Accuracies are shares, as in a run's own files."""

from collections.abc import Iterator, Mapping, Sequence

from fedsift.reports.loading import Run
from fedsift.reports.paper import Comparison
from fedsift.reports.pooling import TIEBREAKERS, Pool, Section
from fedsift.reports.robustness import drop_ratios, noise_curves
from noisy_data.csv_out import csv_bytes

Record = dict[str, object]

NAMES = ("dataset", "partition", "noise", "strategy", "method", "rounds")
MEASURES = ("accuracy_last10", "accuracy_best", "accuracy")
SCORES = ("balanced_accuracy", "auroc", "majority_accuracy", "calibration_error")
DIGITS = 6


def csv_files(sections: Sequence[Section], paper: Mapping[Pool, Comparison]) -> dict[str, bytes]:
    finished = [section for section in sections if section.is_finished]
    runs = [run for section in finished for pool in section.pools for run in pool.runs]
    sheets = {
        "results.csv": [record for section in finished for record in _results(section, paper)],
        "sensitivity.csv": [record for section in finished for record in _sensitivity(section)],
        "runs.csv": [record for section in sections for record in _runs(section)],
        "classes.csv": [record for run in runs for record in _classes(run)],
        "clients.csv": [record for run in runs for record in _clients(run)],
    }
    return {name: _csv(records) for name, records in sheets.items() if records}


def _results(section: Section, paper: Mapping[Pool, Comparison]) -> Iterator[Record]:
    drops = drop_ratios(section.pools)
    for pool in section.pools:
        record = _names(pool) | {"seeds": len(pool.runs)}
        for measure in MEASURES:
            record[measure], record[f"{measure}_deviation"] = pool.estimate(measure)
        for measure in SCORES:
            record[measure], record[f"{measure}_deviation"] = pool.known(measure) or (None, None)
        record["drop_ratio"] = drops.get(pool)
        found = paper.get(pool)
        yield record | {
            "paper_table": found and found.published.table,
            "paper_accuracy": found and found.published.accuracy.mean,
            "paper_deviation": found and found.published.accuracy.deviation,
            "comparable": found and ("no" if found.differences else "yes"),
            "differences": found and found.describe(),
            **_settings(pool),
        }


def _sensitivity(section: Section) -> Iterator[Record]:
    for curve in noise_curves(section.pools):
        for ratio, value in curve.sensitivity().items():
            pool = curve.points[ratio]
            following = min(other for other in curve.points if other > ratio)
            own = {"noise": curve.kind, "ratio": ratio, "next_ratio": following}
            yield _names(pool) | own | {"sensitivity": value} | _settings(pool)


def _runs(section: Section) -> Iterator[Record]:
    for pool in section.pools:
        for run in pool.runs:
            totals = run.summary.model_dump(include={"rounds", *MEASURES, "bytes", "seconds"})
            yield {
                "run": run.name,
                **_names(pool),
                "seed": run.seed,
                "finished": "yes" if run.is_finished else "no",
                **totals,
                **run.summary.model_dump(include=set(SCORES)),
                "samples_trained": run.summary.samples,
                **_settings(pool),
            }


def _classes(run: Run) -> Iterator[Record]:
    """The whole run's have no client."""
    for client, scores in [("", run.summary), *run.summary.per_client.items()]:
        for name, each in scores.per_class.items():
            yield {"run": run.name, "client": client, "class": name, **dict(each)}


def _clients(run: Run) -> Iterator[Record]:
    for name, each in run.summary.per_client.items():
        place = {"run": run.name, "client": name, "evaluated_on": each.evaluated_on}
        yield place | {"samples": each.size} | each.model_dump(include={"accuracy", *SCORES})


def _names(pool: Pool) -> Record:
    return {key: pool.factors[key] for key in NAMES}


def _settings(pool: Pool) -> Record:
    factors = pool.factors.items()
    return {k: v for k, v in factors if k not in NAMES and (v or k not in TIEBREAKERS)}


def _csv(records: Sequence[Record]) -> bytes:
    header = list(dict.fromkeys(key for record in records for key in record))
    return csv_bytes(header, ([_plain(record.get(key)) for key in header] for record in records))


def _plain(value: object) -> object:
    return round(value, DIGITS) if isinstance(value, float) else "" if value is None else value
