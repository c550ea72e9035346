import re
import subprocess
import sys
from html.parser import HTMLParser
from itertools import product

import pytest

import fedsift
from fed_protocol.run_format import Summary
from fedsift.reports.tables import escape, latex_of, tables_of
from tests.conftest import ROOT
from tests.reports.writers import facts, made_run, rows_of, section_of, write_run, write_sweep

MARKUP = r"=<script>$\x_&%"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.addresses, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.addresses += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


@pytest.fixture
def no_figures(monkeypatch):
    monkeypatch.setattr("fedsift.reports.page.Report._pictures", lambda *_: [])


def test_the_command_writes_a_page_that_stands_alone_without_importing_torch(tmp_path):
    scene = facts(noise="global-sym=0.4", classes=[MARKUP, "b"])
    runs = [made_run(scene=scene, method=name) for name in ("ce", MARKUP)]
    write_sweep(tmp_path / "s", [*runs, made_run([], scene, rounds=1)], MARKUP, {2: MARKUP})
    code = (
        "import atexit, sys; from fedsift.cli import main\n"
        "atexit.register(lambda: print({'torch', 'matplotlib.pyplot'} & set(sys.modules))); main()"
    )
    command = [sys.executable, "-c", code, "report", tmp_path / "s", "--out", tmp_path / "a/r.html"]

    said = subprocess.check_output(command, text=True, cwd=ROOT)

    assert said.endswith(f"The report is in {tmp_path}/a/r.html\nset()\n")
    page, files = Page(tmp_path / "a/r.html"), tmp_path / "a/r-files"
    assert "script" not in page.tags
    assert all(address.startswith(("data:", "#")) for address in page.addresses)
    assert not re.search(r"url\(|@import", page.text)
    assert page.text.count(MARKUP) == 4  # the title twice, the method and the error
    assert "1 run has no result" in page.text
    curves = [f"mnist-accuracy-by-{x}" for x in ("round", "samples", "bytes", "seconds")]
    figures = {*curves, "mnist-update-norm", "realised-noise", "scene-1"}
    assert {path.stem for path in files.glob("*.png")} == figures
    assert sum(address.startswith("data:image/png") for address in page.addresses) == len(figures)
    assert escape(MARKUP) in (files / "mnist-table.tex").read_text()
    assert rows_of((files / "results.csv").read_bytes())[1]["method"] == f"'{MARKUP}"


def test_an_unfinished_run_without_its_scene_gives_curves_but_no_result(tmp_path):
    run = made_run([0.5], rounds=3)
    run.config.settings["scene"] = str(tmp_path / "gone")

    page = fedsift.report(write_run(tmp_path / "run", run), out=tmp_path / "r.html", figures="pdf")

    assert "is gone" in Page(page).text
    assert (tmp_path / "r-files/mnist-unfinished-accuracy-by-round.pdf").read_bytes()[:4] == b"%PDF"
    assert [path.name for path in tmp_path.glob("r-files/*.[ct][se][vx]")] == ["runs.csv"]


def test_force_replaces_a_report_and_nothing_else(no_figures, tmp_path):
    run, out = write_run(tmp_path / "run", made_run()), tmp_path / "r.html"
    fedsift.report(run, out=out, title="First")

    with pytest.raises(fedsift.InputError, match="--force"):
        fedsift.report(run, out=out)
    (tmp_path / "r-files/mine.csv").touch()
    with pytest.raises(fedsift.InputError, match=r"mine\.csv"):
        fedsift.report(run, out=out, force=True)
    assert "First" in Page(out).text
    (tmp_path / "r-files/mine.csv").unlink()
    assert "Second" in Page(fedsift.report(run, out=out, title="Second", force=True)).text


@pytest.mark.parametrize(
    ("out", "figures", "cause"),
    [
        ("run/config.json", "png", "must end in .html"),
        ("folder.html", "png", "is a folder"),
        ("run/config.json/r.html", "png", "Cannot write"),
        ("r.html", "pgn", "Did you mean 'png'"),
    ],
)
def test_a_bad_destination_leaves_nothing_behind(out, figures, cause, no_figures, tmp_path):
    run = write_run(tmp_path / "run", made_run())
    (tmp_path / "folder.html").mkdir()
    before = set(tmp_path.rglob("*"))

    with pytest.raises(fedsift.InputError, match=cause):
        fedsift.report(run, out=tmp_path / out, figures=figures, force=True)

    assert set(tmp_path.rglob("*")) == before


def test_a_table_has_noise_down_and_partitions_across():
    grid = product(["global-sym=0.4", "clean"], ["noniid-labeldir=0.1", "iid"], [1, 2])
    runs = [
        made_run([0.9, seed / 10], facts("digits", partition, noise, seed), seed=seed)
        for noise, partition, seed in grid
    ]

    (table,) = tables_of(section_of(*runs[3:]), {})

    assert list(table.spans) == ["iid", "noniid-labeldir=0.1"]
    assert [[*row.labels, *(cell.text for cell in row.cells)] for row in table.rows] == [
        ["clean", "52.50 ± 3.54 [2]", "90.00", "52.50 ± 3.54 [2]", "90.00"],
        ["global-sym=0.4", "55.00 [1]", "90.00", "-", "-"],
    ]
    assert r"global-sym=0.4 & 55.00 {[}1{]} & 90.00 & - & - \\" in latex_of(table)


def test_the_best_method_of_each_strategy_is_bold():
    scores = {("cycle", "ce"): 0.5, ("cycle", "gce"): 0.6, ("chunked", "ce"): 0.9}
    runs = [made_run([score], strategy=s, method=m) for (s, m), score in scores.items()]

    (table,) = tables_of(section_of(*runs), {})

    assert re.findall(r"textbf{(.*?)}", latex_of(table)) == ["60.00"]


def test_latex_takes_any_text_literally():
    assert escape("#_%&$ {a} \\b ~^ -- 猫") == (
        r"\#\_\%\&\$ \{a\} \textbackslash{}b \textasciitilde{}\textasciicircum{} -{}- (U+732B)"
    )


def test_the_final_scores_are_listed_by_run_class_and_client(train, no_figures, tmp_path):
    runs = [train(seed=seed, out=tmp_path / "runs" / str(seed)) for seed in (1, 2)]
    write_run(tmp_path / "runs" / "old", made_run(scene=facts("digits")))
    first, second = map(Summary.read, runs)

    page = Page(fedsift.report(tmp_path / "runs", out=tmp_path / "r.html"))

    results, classes, clients = (
        rows_of((tmp_path / f"r-files/{name}.csv").read_bytes())
        for name in ("results", "classes", "clients")
    )
    mean = (first.auroc + second.auroc) / 2
    assert sorted(row["auroc"] for row in results) == ["", str(round(mean, 6))]
    assert f"{100 * mean:.2f} ±" in page.text
    assert float(classes[3]["recall"]) == pytest.approx(first.per_class["3"].recall, abs=1e-6)
    assert float(clients[5]["auroc"]) == pytest.approx(
        second.per_client["client-1"].auroc, abs=1e-6
    )
    assert f"{100 * second.per_client['client-1'].auroc:.2f}" in page.text
