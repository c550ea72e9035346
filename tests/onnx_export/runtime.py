import contextlib
import json

import numpy as np
import onnxruntime

import fedsift
from tests.support import read_csv


def exported(run, folder):
    """The run as a session, and the lists in its metadata."""
    session = onnxruntime.InferenceSession(fedsift.export(run, out=folder / "model.onnx"))
    metadata = session.get_modelmeta().custom_metadata_map
    return session, {key: json.loads(value) for key, value in metadata.items()}


def table_inputs(rows, names):
    inputs = {}
    if columns := names.get("numbers"):
        inputs["numbers"] = np.array([[float(str(r[c]) or "nan") for c in columns] for r in rows])
    if columns := names.get("categories"):
        inputs["categories"] = np.array([[row[c] for c in columns] for row in rows], object)
    return inputs


def by_the_card(folder, samples):
    """Run the card's example."""
    example = (folder / "model.card.md").read_text().split("```")[1].removeprefix("python")
    names = {"samples": samples}
    with contextlib.chdir(folder):
        exec(example, names)
    return names["probabilities"]


def assert_as_predicted(found, run, source, folder):
    rows = read_csv(fedsift.predict(run, source, out=folder / "predicted.csv", force=True))
    wanted = np.array([[float(row[name]) for name in list(row)[3:]] for row in rows])
    assert np.ptp(wanted, axis=0).max() > 0.01, "the model must tell the samples apart"
    np.testing.assert_allclose(found, wanted, atol=1e-4, rtol=0)
