"""What a finished run leaves for its users, in the server's folder and in each client's."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import safetensors.numpy
import safetensors.torch
from torch import Tensor

from fed_protocol.job import Job
from fed_protocol.run_format import AUDIT, COEFFICIENTS, MODEL, Calibration
from fedsift_base.files import write_whole
from noisy_data.csv_out import csv_bytes
from noisy_data.schema.columns import NUMBER, Column
from noisy_learning.arrays import Arrays

NEGLIGIBLE = 1e-9  # a term that no sample has, or a spline that was not chosen


def write_results(
    folder: Path, job: Job, model: dict[str, Tensor], audit: Arrays, calibration: Calibration
) -> None:
    """The model goes last, since it marks the run as finished."""
    calibration.write(folder)
    if audit:
        plain = {name: np.array(array, order="C") for name, array in audit.items()}
        write_whole(folder / AUDIT, safetensors.numpy.save(plain))
    if job.settings.model == "linear" and job.task.columns and "weight" in model:
        write_whole(folder / COEFFICIENTS, _coefficients(job, model, calibration.temperature))
    write_whole(folder / MODEL, safetensors.torch.save(model))


def _coefficients(job: Job, model: dict[str, Tensor], temperature: float) -> bytes:
    """In the columns' own units: each class's logit or, for two, the log odds of the second."""
    values = np.vstack([model["weight"].T.double(), model["bias"].double()]) / temperature
    headings = [f"logit({name})" for name in job.task.classes]
    if len(headings) == 2:
        values, headings = np.diff(values), [f"log odds({job.task.classes[1]})"]
    terms = list(_terms(job.task.columns))
    knots = (model.get(name, np.empty(0)).tolist() for name in ("knot_columns", "knots"))
    for feature, knot in zip(*knots, strict=True):
        name, _, mean, std = terms[feature]
        terms.append((name, "more for each unit over", (mean or 0) + knot * std, std))
    terms.append(("", "intercept", None, 1))
    rows = [
        (name, term, *("" if x is None else float(f"{x:.6g}") for x in (start, *own / scale)))
        for (name, term, start, scale), own in zip(terms, values, strict=True)
        if abs(own).max() > NEGLIGIBLE
    ]
    return csv_bytes(["column", "term", "value", *headings], rows)


def _terms(columns: Sequence[Column]) -> Iterator[tuple[str, str, float | None, float]]:
    """For each feature: its column, its words, the value that it counts from, and its unit."""
    for column in columns:
        if column.kind == NUMBER:
            unit = column.std if column.varies else 1.0
            yield column.name, "for each unit from", column.mean, unit
        else:
            yield from ((column.name, f"is {name}", None, 1) for name in column.categories)
        yield column.name, "is empty" if column.kind == NUMBER else "is empty or other", None, 1
