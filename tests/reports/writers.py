"""Run folders, written without training."""

import csv
import json
import secrets

from fed_protocol.run_format import RoundMetrics, RunConfig, summarise
from fed_protocol.settings import Settings
from fedsift.reports.loading import Run, SceneFacts, load_results
from fedsift.reports.pooling import sections_of
from fedsift.sweeps.manifest import CellRecord, SweepManifest
from noisy_data.inspection import ClientFacts, Inspection
from noisy_data.schema.task import Task

PAPER = {"local-epochs": 5, "method-options": "mixup=0.0"}


def facts(dataset="mnist", partition="iid", noise="clean", seed=1, clients=10, classes=3, **more):
    """A scene in which 4 of each client's 10 labels of a class are wrong."""
    names = [str(n) for n in range(classes)] if isinstance(classes, int) else classes
    recipe = {"dataset": dataset, "partition": partition, "noise": noise, "seed": seed, **more}
    own = {"size": 10 * len(names), "class_counts": [10] * len(names), "flipped": 4 * len(names)}
    return Inspection(
        dataset=dataset,
        classes=names,
        clients=[ClientFacts(name=f"client-{n}", **own) for n in range(clients)],
        checksum=json.dumps([recipe, clients]).encode().hex(),
        test_size=10_000,
        recipe=recipe,
    )


def made_run(accuracies=(0.5, 0.6), scene=None, horizon=None, **settings):
    """A finished run, unless `rounds` asks for more."""
    known = scene or facts(seed=settings.get("seed", 1))
    model = {"cifar10": "vgg16"}.get(known.dataset, "cnn")
    settings = Settings.parse({"rounds": len(accuracies), "model": model, **settings})
    config = RunConfig(
        run_id=secrets.token_hex(8),
        settings=settings.model_dump(),
        horizon=horizon or settings.rounds,
        on="local",
        task=Task(dataset=known.dataset, classes=known.classes, shape=(1, 1, 1), mean=[0], std=[1]),
        scene_checksum=known.checksum,
        versions={},
    )
    costs = {"samples": 600, "bytes": 4000, "seconds": 1.5, "clients": [], "absent": {}}
    lines = [
        RoundMetrics(round=n, accuracy=each, loss=1, train_loss=1, update_norm=1 / n, **costs)
        for n, each in enumerate(accuracies, 1)
    ]
    evaluated_on = "test" if len(lines) == settings.rounds else ""
    return Run("run", config, lines, evaluated_on, SceneFacts(known))


def write_run(folder, run):
    (folder / "checkpoint").mkdir(parents=True)
    run.config.write(folder)
    (folder / "metrics.jsonl").write_text("".join(f"{x.model_dump_json()}\n" for x in run.lines))
    if run.is_finished:
        summarise(run.lines, run.evaluated_on).write(folder)
    return folder


def write_sweep(folder, runs, title="A sweep", errors=None):
    """A run without rounds is a cell that never began."""
    (folder / "facts").mkdir(parents=True)
    cells = []
    for n, run in enumerate(runs):
        (folder / f"facts/{n}.json").write_text(run.scene.inspection.model_dump_json())
        if run.lines:
            write_run(folder / f"runs/{n}", run)
        given = {"recipe": run.scene.recipe, "settings": {"method": run.config.settings["method"]}}
        error = (errors or {}).get(n, "")
        cells.append(CellRecord(run=f"runs/{n}", facts=f"facts/{n}.json", error=error, **given))
    SweepManifest(title=title, cells=cells).write(folder)
    return folder


def section_of(*runs):
    (section,) = sections_of(runs)
    return section


def section_in(*folders):
    return section_of(*load_results(folders).runs)


def labels(section):
    varying = section.varying()
    return [", ".join(filter(None, pool.labels(varying).values())) for pool in section.pools]


def rows_of(content):
    return list(csv.DictReader(content.decode("utf-8-sig").splitlines()))
