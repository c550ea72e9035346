import errno
import os
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from PIL import Image

import fedsift
from fedsift.reviewing.journal import open_journal
from fedsift.reviewing.keys import class_keys
from fedsift.reviewing.neighbours import Neighbours
from fedsift.reviewing.ranking import refitted
from fedsift.reviewing.results import write_results
from noisy_data.csv_out import from_text
from noisy_data.schema.task import Task
from noisy_data.storage.shard import Part, open_shard, write_shard
from noisy_learning.linear import pooled, ridge, server
from tests.reviewing.clinic import labels_by_name
from tests.support import read_csv


def accept(session, times=1):
    for _ in range(times):
        session.act("label", session.question.suggested)


def keep(session):
    session.act("label", session.given[session.question.index])


def standing(session):
    return session.labels.tolist(), session.status.tolist(), session.changed, session.version


@pytest.mark.parametrize("group", [None, "site"])
def test_the_queue_begins_as_the_audit_does(start, clinic, tmp_path, group):
    reading = {"label_column": "outcome", "group_column": group}
    shard = fedsift.import_data(clinic / "rows.csv", out=tmp_path / "ward", **reading)
    fedsift.run(scene=shard, out=tmp_path / "run", workers=1)
    audit = read_csv(fedsift.audit(tmp_path / "run", shard, out=tmp_path / "audit.csv"))
    session = start(tmp_path / "run", shard)

    scores = session.verdicts.scores[[int(row["index"]) for row in audit]]
    np.testing.assert_allclose(scores, [float(row["score"]) for row in audit], atol=1e-5)
    by_index = {int(row["index"]): row for row in audit}
    for row in audit[:30]:  # rounding decides the order of the surest
        shown = by_index.pop(session.question.index)
        assert float(shown["score"]) == pytest.approx(float(row["score"]), abs=1e-5)
        assert session.classes[session.question.suggested] == from_text(shown["suggested"])
        session.act("skip")


def test_undo_takes_back_each_kind_of_action_in_turn(start):
    session, before = start(), []
    for act in (accept, keep, lambda s: s.act("skip"), lambda s: s.act("revisit"), accept):
        before.append((standing(session)[:3], session.question.index))
        act(session)
    assert before[4][0][1].count(0) == before[3][0][1].count(0) + 1  # the skipped one came back

    for place, (state, index) in reversed(list(enumerate(before))):
        session.act("undo")
        assert standing(session)[:3] == state
        assert session.question.index == index or place == 3
    session.act("undo")
    assert session.version == 10


def test_a_review_resumes_whatever_part_of_its_last_line_was_written(start, tmp_path):
    session, file = start(), tmp_path / "review" / "decisions.jsonl"
    accept(session, 3)
    session.act("undo")
    session.act("skip")
    before, whole = standing(session), file.read_bytes()
    accept(session)
    last_line = file.read_bytes()[len(whole) :]

    for length in (1, len(last_line) - 1):
        file.write_bytes(whole + last_line[:length])
        session = start()
        assert standing(session) == before
        keep(session)
        assert standing(session) == standing(start())


def test_a_decision_is_synced_before_the_next_sample_and_a_failed_one_is_not_taken(start, tmp_path):
    session, file = start(), tmp_path / "review" / "decisions.jsonl"
    before, question, seen = standing(session), session.question, []

    def full_disk(descriptor):
        seen.append((file.read_bytes().count(b"\n"), session.question))
        raise OSError(errno.ENOSPC, "")

    with mock.patch.object(os, "fsync", full_disk), pytest.raises(fedsift.InputError, match="full"):
        accept(session)

    assert seen == [(1, question)]
    assert (standing(session), session.question) == (before, question)
    assert standing(start()) == before


@pytest.mark.parametrize("line", ["{", '{"action":"skip","index":9999}', '{"action":"undo"}'])
def test_a_damaged_line_is_named(start, tmp_path, line):
    start()
    (tmp_path / "review" / "decisions.jsonl").write_text(f"{line}\n")

    with pytest.raises(fedsift.InputError, match=r"Line 1 of .* is damaged"):
        start()


def test_a_folder_serves_one_review_of_one_shard(start, clinic, tmp_path):
    start()
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes.txt").touch()

    for out, cause in {
        tmp_path / "review": "A review is open",
        tmp_path / "mine": "is not a review",
        clinic / "ward" / "inside": "never edits",
        clinic: "never edits",
    }.items():
        with pytest.raises(fedsift.InputError, match=cause):
            fedsift.review(clinic / "run", clinic / "ward", out=out)
    with open_journal(tmp_path / "second", open_shard(clinic / "ward")) as other:
        assert other.entries == []
    with pytest.raises(fedsift.InputError, match="review of other samples"):
        start(shard=clinic / "ward" / "holdout")


def test_a_review_goes_on_with_its_corrected_shard_but_not_with_other_labels(start, tmp_path):
    session = start()
    accept(session, 4)
    keep(session)
    write_results(session, tmp_path / "review")
    corrected = (tmp_path / "review" / "ward").rename(tmp_path / "ward")

    resumed = start(shard=corrected)

    assert standing(resumed) == standing(session)
    shard = resumed.shard
    write_shard(
        tmp_path / "other", shard.manifest.task, Part(shard.inputs, 1 - shard.labels, shard.ids)
    )
    with pytest.raises(fedsift.InputError, match="when it was reviewed"):
        start(shard=tmp_path / "other")


def test_corrections_rank_the_queue_again_and_an_undo_restores_it(start):
    session = start()
    first = session.verdicts.log_odds

    accept(session, 20)
    session.wait_for_ranking()
    assert (session.verdicts.most_suspect_first() != np.argsort(-first, kind="stable")).any()
    np.testing.assert_array_equal(session.verdicts.log_odds, (session := start()).verdicts.log_odds)
    for _ in range(20):
        session.act("undo")
    session.wait_for_ranking()
    np.testing.assert_array_equal(session.verdicts.log_odds, first)


def test_the_refitted_head_is_that_of_all_clients_with_the_new_labels():
    rng = np.random.default_rng(0)
    features, labels = rng.normal(size=(90, 5)).astype(np.float32), rng.integers(3, size=90)
    corrected = np.r_[rng.integers(3, size=40), labels[40:]]

    def judge(own):
        shards = [(features[:40], own[:40]), (features[40:], own[40:])]
        return server.judge(pooled.train(server.start(2, 5, 3), shards, until="gradient"))

    found = refitted(judge(labels), features[:40], labels[:40], corrected[:40])

    wanted = ridge.at_penalty(judge(corrected), int(found["choice"]))
    np.testing.assert_allclose(found["weights"], wanted["weights"], atol=1e-6)
    assert found["label_counts"].tolist() == np.bincount(corrected).tolist()


def test_neighbours_are_the_nearest_of_their_pool_outside_the_samples_group():
    line, pool = np.float32([[5], [6], [1], [7], [4.5], [20]]), np.arange(6) != 4

    assert Neighbours(line, None).nearest(0, [pool, ~pool], 3) == [[1, 3, 2], [4]]
    grouped = Neighbours(line, np.array([7, 7, 8, 9, 7, 9]))
    assert grouped.nearest(0, [pool, ~pool], 3) == [[3, 2, 5], []]


def test_neighbours_have_the_label_that_they_stand_under_and_are_not_in_doubt(start):
    session = start()
    question = session.question

    given, suggested = session.neighbours(question, 3)

    assert session.labels[given].tolist() == [session.given[question.index]] * 3
    assert session.labels[suggested].tolist() == [question.suggested] * 3
    assert not session.verdicts.flagged[given + suggested].any()


def test_a_networks_review_keeps_photos_groups_and_holdout_and_may_add_a_class(start, tmp_path):
    pixels = np.random.default_rng(0).integers(256, size=(30, 24, 24, 3), dtype=np.uint8)
    for number, each in enumerate(pixels):
        (folder := tmp_path / "photos" / "bc"[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(each).save(folder / f"{number}.png")
    plain = open_shard(fedsift.import_data(tmp_path / "photos", image_size=8, out=tmp_path / "p"))
    task = plain.manifest.task
    part = Part(plain.inputs, plain.labels, plain.ids, plain.names, plain.photos, plain.ids // 3)
    (shards := tmp_path / "shards").mkdir()
    write_shard(shards / "north", task, part.take(np.arange(24)), part.take(np.arange(24, 30)))
    other = Task(**dict(task) | {"classes": ("a", "b")})
    write_shard(shards / "south", other, *[replace(part, photos=None)] * 2)
    fedsift.run(scene=shards, model="mlp", rounds=1, workers=1, out=tmp_path / "run")
    session = start(tmp_path / "run", shards / "north")
    question = session.question
    shown = [index for side in session.neighbours(question, 30) for index in side]
    assert question.suggested != session.given[question.index]
    assert question.index // 3 not in {index // 3 for index in shown}

    session.act("label", session.classes.index("a"))
    write_results(session, tmp_path / "review")

    before, after = open_shard(shards / "north"), open_shard(tmp_path / "review" / "north")
    assert labels_by_name(after) == labels_by_name(before) | {before.names[question.index]: "a"}
    assert labels_by_name(after.holdout()) == labels_by_name(before.holdout())
    assert after.photo_files == before.photo_files != {}
    assert (after.manifest.name, after.groups.tolist()) == ("north", before.groups.tolist())


def test_a_review_without_changes_ends_with_the_same_labels(start, tmp_path):
    session = start()
    accept(session)
    write_results(session, tmp_path / "review")
    session.act("undo")

    write_results(session, tmp_path / "review")

    assert labels_by_name(open_shard(tmp_path / "review" / "ward")) == labels_by_name(session.shard)
    assert read_csv(tmp_path / "review" / "changes.csv") == []


def test_each_of_62_classes_has_a_key_of_its_own_and_an_initial_where_it_can():
    assert class_keys(["Cat", "cow", "10", "1", "owl", "\u732b"]) == ["c", "w", "0", "1", "o", "2"]
    keys = class_keys([f"class {number}" for number in range(70)])
    assert len(set(keys) - {""}) == 62 == len(keys) - keys.count("")
