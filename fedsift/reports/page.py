"""Putting a report together: the page, and the files beside it."""

import base64
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple

import jinja2

from fedsift.reports import charts
from fedsift.reports.canvas import Chart, house_style, render
from fedsift.reports.finding import Findings
from fedsift.reports.latex import latex_of
from fedsift.reports.material import SceneFacts
from fedsift.reports.paper import Comparison, compare
from fedsift.reports.pooling import Pool, Section, rank, sections_of
from fedsift.reports.scene_chart import describe_scene, scene_figure
from fedsift.reports.sheets import sheets_of
from fedsift.reports.tables import Table, tables_of

MOST_SCENES = 20  # the benchmark's basic settings
MOST_NOTES = 12
PIXELS_AN_INCH = 96


class Picture(NamedTuple):
    file: str
    caption: str
    data: str  # a PNG, in base 64
    width: int
    height: int


@dataclass(frozen=True)
class Part:
    section: Section
    tables: dict[str, Table]  # by file
    pictures: list[Picture]


class Report:
    def __init__(self, found: Findings, figure_format: str) -> None:
        self.files: dict[str, bytes] = {}
        self._found, self._format = found, figure_format
        sections = sections_of(found.runs)
        paper = {pool: each for s in sections for pool, each in compare(s.pools).items()}
        self.files |= sheets_of(sections, paper)
        scenes = sorted(found.scenes.values(), key=_scene_rank)
        self._recipes = _one_for_each_recipe(scenes)
        with house_style():
            self._parts = [self._part(section, sections, paper) for section in sections]
            shown = chain(charts.realised_noise(scenes), _scene_charts(self._recipes))
            self._scene_pictures = self._pictures("", shown)

    def page(self, title: str, folder: str) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("fedsift.reports"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        runs = self._found.runs
        return environment.get_template("report.html").render(
            title=title,
            folder=folder,
            sheets=[name for name in self.files if name.endswith(".csv")],
            parts=self._parts,
            finished=sum(run.is_finished for run in runs),
            gaps=self._found.gaps,
            sceneless=sum(not r.scene and bool(r.config.settings.get("scene")) for r in runs),
            scene_pictures=self._scene_pictures,
            scenes_left_out=max(0, len(self._recipes) - MOST_SCENES),
            versions=sorted({f"{k} {v}" for run in runs for k, v in run.config.versions.items()}),
        )

    def _part(
        self, section: Section, sections: Sequence[Section], paper: Mapping[Pool, Comparison]
    ) -> Part:
        prefix = re.sub("[^a-z0-9]+", "-", section.dataset.lower()).strip("-")[:40] or "data"
        prefix += "-" if section.is_finished else "-unfinished-"
        shown, tables = [charts.by_round(section, paper)], {}
        if section.is_finished or not any(other.is_finished for other in sections):
            shown += [charts.by_cost(section), charts.update_norms(section)]
        if section.is_finished:
            shown.append(charts.by_noise(section))
            for table in tables_of(section, paper):
                tables[self._add(f"{prefix}table", "tex", latex_of(table).encode())] = table
        return Part(section, tables, self._pictures(prefix, chain(*shown)))

    def _pictures(self, prefix: str, shown: Iterable[Chart]) -> list[Picture]:
        pictures = []
        for name, caption, figure in shown:
            png = render(figure, "png")
            content = png if self._format == "png" else render(figure, self._format)
            file = self._add(prefix + name, self._format, content)
            width, height = (round(side * PIXELS_AN_INCH) for side in figure.get_size_inches())
            pictures.append(Picture(file, caption, base64.b64encode(png).decode(), width, height))
        return pictures

    def _add(self, stem: str, suffix: str, content: bytes) -> str:
        name, number = f"{stem}.{suffix}", 1
        while name in self.files:
            number += 1
            name = f"{stem}-{number}.{suffix}"
        self.files[name] = content
        return name


def _scene_rank(scene: SceneFacts) -> list[object]:
    keys = ("dataset", "noise", "partition", "seed")
    return [rank(key, str(scene.recipe.get(key))) for key in keys]


def _one_for_each_recipe(scenes: Sequence[SceneFacts]) -> list[SceneFacts]:
    first = dict[object, SceneFacts]()
    for scene in scenes:
        first.setdefault((str(scene.recipe | {"seed": 0}), len(scene.inspection.clients)), scene)
    return list(first.values())


def _scene_charts(scenes: Sequence[SceneFacts]) -> Iterator[Chart]:
    for number, scene in enumerate(scenes[:MOST_SCENES], 1):
        notes = scene.inspection.notes
        if len(notes) > MOST_NOTES:
            notes = [*notes[:MOST_NOTES], "The scene has more notes."]
        caption = " ".join([f"Each client of {describe_scene(scene)}.", *notes])
        yield Chart(f"scene-{number}", caption, scene_figure(scene))
