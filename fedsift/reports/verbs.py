"""The verbs for reports."""

import logging
from pathlib import Path

from fedsift.reports.canvas import FORMATS, house_style, render
from fedsift.reports.destination import FilesManifest, check_report, files_folder
from fedsift.reports.finding import find
from fedsift.reports.material import SceneFacts
from fedsift.reports.page import Report
from fedsift.reports.scene_chart import scene_figure
from fedsift_base.errors import unknown
from fedsift_base.files import check_file, staged_folder, write_file
from noisy_data.inspection import Inspection

log = logging.getLogger("fedsift")


def report(
    *paths: str | Path,
    out: str | Path,
    figures: str = "png",
    title: str | None = None,
    force: bool = False,
) -> Path:
    """Write one self-contained page about runs, sweeps or folders of them, and return its path.

    For `out="a.html"`, the tables and figures also go into `a-files/`. `figures` is png or pdf.
    """
    page = Path(out)
    if figures not in FORMATS:
        raise unknown("--figures", figures, FORMATS)
    check_report(page, force)
    folder = files_folder(page)
    found = find([Path(path) for path in paths])
    if found.gaps:
        log.warning("%d run(s) have no result. The report lists them.", len(found.gaps))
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
    check_file(out, "--plot", tuple(f".{name}" for name in FORMATS), force)
    with house_style():
        figure = scene_figure(SceneFacts.read(folder, inspection))
        write_file(out, render(figure, out.suffix[1:].lower()))
