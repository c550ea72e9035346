"""Clients that imported their own tables meet in a run."""

import json

import numpy as np
import pytest

import fedsift
from client_app import app as client
from fed_protocol import messages as m
from fed_protocol.run_format import RunConfig
from fed_protocol.transport.stream import grid as stream_grid
from server_app.clients import deployed
from tests.deployment.threads import Threads
from tests.support import metrics, patients, read_csv, write_csv


@pytest.fixture
def federate(tmp_path, monkeypatch):
    monkeypatch.setattr(stream_grid, "POLL_SECONDS", 0.05)
    monkeypatch.setattr(deployed, "LOOK_SECONDS", 0.01)

    def site(**tables):
        shards = [
            fedsift.import_data(
                write_csv(tmp_path / f"{name}.csv", rows),
                label_column="outcome",
                holdout=0.25,
                out=tmp_path / name,
            )
            for name, rows in tables.items()
        ]
        threads = Threads(tmp_path / "site", shards, tmp_path / "none")
        for config in threads.nodes.values():
            del config["min-chunk"]
        return threads

    return site


def test_tables_meet_by_name_and_rare_values_stay_at_home(federate, tmp_path, monkeypatch):
    north = [row | {"marker": ""} for row in patients(300)]
    for row in north[:8]:
        row.update(smoker="only-on-ward-7", marker=31337)
    south = [
        {key.upper(): str(row[key]).upper() for key in reversed(row)} | {"Marker": number}
        for number, row in enumerate(patients(200, seed=2))
    ]
    sent, to_facts = [], m.to_facts
    monkeypatch.setattr(
        client.m, "to_facts", lambda f: sent.append(f.model_dump_json()) or to_facts(f)
    )
    site = federate(north=north, south=south)

    run = site.run(rounds=8, lr=0.05)

    assert len(sent) == 4
    assert [text for text in sent if "ward-7" in text or "31337" in text] == []
    columns = {column.name: column for column in RunConfig.read(run).task.columns}
    assert sorted(columns["smoker"].categories) == ["no", "yes"]
    assert columns["Marker"].count == 150
    assert metrics(run)[-1]["accuracy"] > 0.9
    audited = read_csv(
        fedsift.audit(site.folder / "south/latest", tmp_path / "south", out=tmp_path / "a.csv")
    )
    assert {row["suggested"] for row in audited} == {"ILL", "WELL"}
    weights = {row["id"]: row["weight"] for row in north if row["weight"] != ""}
    trained = [
        weights.get(name) for name in json.loads((tmp_path / "north/names.json").read_text())
    ]
    weights = {row["ID"]: row["WEIGHT"] for row in south}
    trained += [weights[row["sample"]] for row in audited]
    pooled = np.array([float(weight) for weight in trained if weight])
    assert (columns["weight"].mean, columns["weight"].std) == pytest.approx(
        (pooled.mean(), pooled.std())
    )


def test_a_mismatch_stops_the_run_before_training_and_names_the_client(federate):
    lacking = [{key: row[key] for key in row if key != "age"} for row in patients(100)]
    site = federate(east=lacking, north=patients(100), south=patients(100))

    with pytest.raises(
        fedsift.InputError, match=r"- east lacks the column\(s\) 'age', which north"
    ):
        site.run()

    assert not (site.folder / "run").exists()
