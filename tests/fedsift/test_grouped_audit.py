import csv

import numpy as np

import fedsift


def flags(tmp_path, features, labels, **more):
    np.savez(tmp_path / "data.npz", x=features, y=labels, **more)
    shard = fedsift.import_data(tmp_path / "data.npz", out=tmp_path / "shard", force=True)
    fedsift.run(scene=shard, out=tmp_path / "run", rounds=1, model="linear", force=True)
    audit = fedsift.audit(tmp_path / "run", shard, out=tmp_path / "audit.csv", force=True)
    with audit.open(encoding="utf-8-sig") as file:
        rows = sorted(csv.DictReader(file), key=lambda row: int(row["index"]))
    return np.array([row["flagged"] == "true" for row in rows])


def test_a_patients_other_rows_do_not_vouch_for_a_wrong_label(tmp_path):
    rng = np.random.default_rng(0)
    truth, patients = np.arange(80) % 2, np.arange(80).repeat(5)
    features = rng.normal(size=(80, 100)) + np.outer(truth, np.arange(100) < 20) * 2
    is_wrong = np.arange(80) < 8
    rows = features[patients] + rng.normal(size=(400, 100)) / 100, (truth ^ is_wrong)[patients]

    alone, grouped = flags(tmp_path, *rows), flags(tmp_path, *rows, ids=patients)

    assert alone[is_wrong[patients]].mean() < 0.2
    assert grouped[is_wrong[patients]].mean() > 0.85
    assert grouped[~is_wrong[patients]].mean() < 0.05


def test_an_audit_with_nothing_to_go_by_says_so(tmp_path, caplog):
    rng = np.random.default_rng(0)

    assert not flags(tmp_path, rng.normal(size=(200, 5)), rng.integers(2, size=200)).any()
    assert "cannot tell which labels are wrong" in caplog.text
