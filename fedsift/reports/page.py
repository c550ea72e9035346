"""Writing a report: the page, and the files beside it."""

import base64
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import ClassVar, NamedTuple

import jinja2

from fedsift.reports import figures as charts
from fedsift.reports.csv_files import csv_files
from fedsift.reports.final_scores import run_listings, score_tables
from fedsift.reports.loading import Results, SceneFacts, load_results
from fedsift.reports.paper import Comparison, compare
from fedsift.reports.plotting import FORMATS, Chart, plot_style, render
from fedsift.reports.pooling import Pool, Section, rank, sections_of
from fedsift.reports.tables import Table, latex_of, tables_of
from fedsift_base.errors import unknown
from fedsift_base.events import log
from fedsift_base.files import check_file, check_replaceable, staged_folder, write_file
from fedsift_base.manifest import Manifest
from noisy_data.inspection import Inspection

MAX_SCENES = 20  # the benchmark's basic settings
MAX_NOTES = 12
PIXELS_AN_INCH = 96


def report(
    *paths: str | Path,
    out: str | Path,
    figures: str = "png",
    title: str | None = None,
    force: bool = False,
) -> Path:
    """Write one self-contained HTML page of tables and figures, pooling runs over their seeds.

    Args:
        *paths: Runs, sweeps, or folders with some below them. Add a scene's folder if it has moved.
        out: The page. For `a.html`, the CSV files, LaTeX tables and figures go into `a-files/`.
        figures: The format of the figure files, `png` or `pdf`.
        title: The page's title. By default, the sweeps' own.
        force: Replace an earlier report at `out`.

    Returns:
        The page's path.

    Raises:
        InputError: A path holds no run, a named run is damaged, or `out` is taken.

    Example:
        >>> fedsift.report("runs/quick", "runs/mine", out="quick.html", figures="pdf")
    """
    page = Path(out)
    if figures not in FORMATS:
        raise unknown("--figures", figures, FORMATS)
    check_report(page, force)
    folder = files_folder(page)
    found = load_results([Path(path) for path in paths])
    if found.missing:
        log.warning("%d run(s) have no result. The report lists them.", len(found.missing))
    made = Report(found, figures)
    html = made.page(title or "; ".join(filter(None, found.titles)) or "Results", folder.name)
    check_report(page, force)  # drawing can take a minute
    with staged_folder(folder.resolve()) as staging:
        for name, content in made.files.items():
            (staging / name).write_bytes(content)
        FilesManifest(files=list(made.files)).write(staging)
        write_file(page, html.encode(errors="replace"))
    return page


def plot_scene(folder: Path, inspection: Inspection, out: Path, *, force: bool) -> None:
    """Draw each client's class mix, size and noise into `out`, a `.png` or `.pdf` file."""
    check_file(out, "--plot", tuple(f".{name}" for name in FORMATS), force)
    with plot_style():
        figure = charts.scene_figure(SceneFacts.read(folder, inspection))
        write_file(out, render(figure, out.suffix[1:].lower()))


class FilesManifest(Manifest):
    FILE: ClassVar[str] = "report.json"
    KIND: ClassVar[str] = "report"

    files: list[str]


def files_folder(page: Path) -> Path:
    return page.with_name(f"{page.stem}-files")


def check_report(page: Path, force: bool) -> None:
    check_file(page, "--out", (".html", ".htm"), force)
    folder = files_folder(page).resolve()
    is_ours = os.path.lexists(folder / FilesManifest.FILE)
    written = FilesManifest.read(folder).files if is_ours else []
    entries = re.compile("|".join(map(re.escape, [FilesManifest.FILE, *written])))
    check_replaceable(folder, FilesManifest.FILE, entries, FilesManifest.KIND, force)


class Picture(NamedTuple):
    file: str
    caption: str
    data: str  # a PNG, in base 64
    width: int
    height: int


class Part(NamedTuple):
    section: Section
    tables: dict[str, Table]  # by file
    pictures: list[Picture]


class Report:
    def __init__(self, found: Results, figure_format: str) -> None:
        self._found, self._format = found, figure_format
        sections = sections_of(found.runs)
        paper = {pool: each for s in sections for pool, each in compare(s.pools).items()}
        self.files = csv_files(sections, paper)
        scenes = sorted(found.scenes.values(), key=_scene_rank)
        self._recipes = _one_for_each_recipe(scenes)
        with plot_style():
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
            listings=run_listings(runs),
            missing=self._found.missing,
            sceneless=sum(not r.scene and bool(r.config.settings.get("scene")) for r in runs),
            scene_pictures=self._scene_pictures,
            scenes_left_out=max(0, len(self._recipes) - MAX_SCENES),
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
            for table in score_tables(section):
                tables[self._add(f"{prefix}scores", "tex", latex_of(table).encode())] = table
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
    for number, scene in enumerate(scenes[:MAX_SCENES], 1):
        notes = scene.inspection.notes
        if len(notes) > MAX_NOTES:
            notes = [*notes[:MAX_NOTES], "The scene has more notes."]
        caption = " ".join([f"Each client of {charts.describe_scene(scene)}.", *notes])
        yield Chart(f"scene-{number}", caption, charts.scene_figure(scene))
