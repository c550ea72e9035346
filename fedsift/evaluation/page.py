"""An evaluation as one page that needs no other file and no network."""

import base64

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from fedsift.evaluation import wording
from fedsift.evaluation.bootstrap import Predictions
from fedsift.evaluation.plots import charts
from fedsift.evaluation.result import Evaluation
from fedsift.reports.page import PIXELS_AN_INCH
from fedsift.reports.plotting import plot_style, render


def evaluation_page(
    found: Evaluation, run: str, ours: Predictions, alone: Predictions | None
) -> str:
    with plot_style():
        pictures = [
            {
                "caption": caption,
                "data": base64.b64encode(render(figure, "png")).decode(),
                "width": round(figure.get_figwidth() * PIXELS_AN_INCH),
            }
            for _, caption, figure in charts(found, ours, alone)
        ]
    pages = Environment(
        loader=ChoiceLoader([PackageLoader(f"fedsift.{n}") for n in ("evaluation", "reports")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return pages.get_template("evaluation.html").render(
        found=found,
        run=run,
        subject=wording.subject(found),
        verdict=found.joining and wording.verdict(found.joining),
        scores=wording.score_rows(found),
        classes=wording.class_rows(found),
        absent=sum(not each.support for each in found.per_class.values()),
        pictures=pictures,
    )
