"""A release's runs can be exported and reviewed."""

from contextlib import closing

import numpy as np
import pytest

import fedsift
from fedsift.reviewing.journal import open_journal
from fedsift.reviewing.ranking import gather_evidence
from fedsift.reviewing.results import write_results
from fedsift.reviewing.session import Session
from noisy_data.storage.shard import open_shard
from tests.onnx_export.runtime import exported, table_inputs
from tests.support import read_csv


def test_an_exported_table_model_gives_the_releases_probabilities(stored, tmp_path):
    session, names = exported(stored / "pair", tmp_path)

    (found,) = session.run(None, table_inputs(read_csv(stored / "patients.csv"), names))

    np.testing.assert_allclose(found, np.load(stored / "shares.npy"), atol=1e-4)
    assert "not calibrated" in (tmp_path / "model.card.md").read_text()


@pytest.mark.parametrize("name", ["steps", "seeded/fedavg"])
def test_an_exported_network_predicts_the_same(stored, name, tmp_path):
    images = open_shard(stored / "scene" / "test").inputs[:50]

    session, _ = exported(stored / name, tmp_path)

    wanted = fedsift.load_model(stored / name).probabilities(images)
    np.testing.assert_allclose(session.run(None, {"images": images})[0], wanted, atol=1e-4)


def test_a_scenes_shard_is_corrected(stored, tmp_path):
    shard = open_shard(stored / "scene" / "client-0")
    evidence = gather_evidence(fedsift.load_model(stored / "steps"), shard)

    with open_journal(tmp_path, shard) as journal, closing(Session(evidence, journal)) as session:
        question = session.question
        session.act("label", question.suggested)
        write_results(session, tmp_path)

    changed = np.flatnonzero(open_shard(tmp_path / "client-0").labels != shard.labels)
    assert changed.tolist() == [question.index]
