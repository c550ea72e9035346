"""A scripted reviewer at the review's server: how many errors it finds, and how long each takes.

The reviewer knows the true labels, and asks over HTTP for all that the page does.
"""

import argparse
import http.client
import json
import os
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

import fedsift
from benchmarks.real_data import photos, read_rows
from fedsift.reviewing.journal import open_journal
from fedsift.reviewing.ranking import gather_evidence
from fedsift.reviewing.server import listen, serving
from fedsift.reviewing.session import Session
from fedsift.reviewing.web import Site
from noisy_data.storage.shard import open_shard
from noisy_learning.backbones import shards
from noisy_learning.training.devices import blas_threads

LARGE, WIDTH, TIMED = 50_000, 384, 500


@contextmanager
def reviewing(run: Path, shard: Path, *, ranks_again: bool = True) -> Iterator[tuple[Session, str]]:
    opened = open_shard(shard)
    evidence = gather_evidence(fedsift.load_model(run), opened)
    evidence = evidence if ranks_again else replace(evidence, rank_again=None)
    with (
        tempfile.TemporaryDirectory(dir=run.parent) as out,
        open_journal(Path(out), opened) as journal,
        closing(Session(evidence, journal)) as session,
        listen(0) as listener,
        serving(Site(session, Path(out), "token").app, listener) as address,
        blas_threads(1),
    ):
        yield session, address


def ask(address: str, path: str, body: Any = None) -> bytes:
    with closing(http.client.HTTPConnection(address.removeprefix("http://"))) as connection:
        verb, content = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(verb, f"{path}?token=token", content, {"Origin": address})
        reply = connection.getresponse()
        assert reply.status == 200
        return reply.read()


def decide(address: str, state: dict[str, Any], truth: np.ndarray) -> dict[str, Any]:
    """The reply has the next sample and its neighbours, with their pictures."""
    label = int(truth[state["question"]["sample"]["index"]])
    answer = {"version": state["version"], "action": "label", "label": label}
    return json.loads(ask(address, "/answer", answer))


def errors_found(folder: Path, work: Path, counts: list[int]) -> None:
    layout = photos(folder, work, 10_000, 0)
    shard, run = work / "shard", work / "run"
    fedsift.import_data(work / "train", labels=layout["labels"], label_column="worst", out=shard)
    fedsift.run(scene=shard, backbone="auto", out=run)
    clean = {row["file"]: row["clean"] for row in read_rows(layout["labels"])}
    for ranks_again in (True, False):
        with reviewing(run, shard, ranks_again=ranks_again) as (session, address):
            truth = np.array([session.classes.index(clean[name]) for name in session.shard.names])
            state, right = json.loads(ask(address, "/state")), 0
            print(f"Ranked again: {ranks_again}. Wrong: {(truth != session.given).mean():.1%}.")
            for done in range(1, max(counts) + 1):
                question = state["question"]
                right += question["suggested"] == truth[question["sample"]["index"]]
                state = decide(address, state, truth)
                session.wait_for_ranking()  # as it would while a person looks
                if done in counts:
                    print(
                        f"  Of the first {done:,}: {state['changed'] / done:.1%} real errors, "
                        f"{right / done:.1%} right suggestions",
                        flush=True,
                    )


def decision_time(work: Path, classes: int) -> None:
    """Random thumbnails, with made-up embeddings in the place of the backbone's."""
    rng = np.random.default_rng(1)
    truth = rng.integers(classes, size=LARGE)
    given = np.where(rng.random(LARGE) < 0.4, rng.integers(classes, size=LARGE), truth)
    vectors = rng.normal(size=(classes, WIDTH))[truth] / 6 + rng.normal(size=(LARGE, WIDTH))
    vectors = (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32)
    np.savez(
        work / "data.npz", x=rng.integers(256, size=(LARGE, 32, 32, 3), dtype=np.uint8), y=given
    )
    shard, run = (
        fedsift.import_data(work / "data.npz", out=work / "large", force=True),
        work / "run",
    )
    with mock.patch.object(shards, "embed_cached", return_value=vectors):
        fedsift.run(scene=shard, backbone="auto", rounds=1, workers=1, out=run, force=True)
        with reviewing(run, shard) as (session, address):
            state, seconds = json.loads(ask(address, "/state")), []
            for _ in range(TIMED):  # with no pause, so the ranking is at work all the while
                start = time.perf_counter()
                state = decide(address, state, truth)
                seconds.append(time.perf_counter() - start)
            session.wait_for_ranking()
            start = time.perf_counter()
            other = state["question"]["given"] - 1  # so that a label changes
            decide(address, state, np.full(LARGE, other % classes))
            session.wait_for_ranking()
            ranking = time.perf_counter() - start
    median, most, longest = 1000 * np.percentile(seconds, [50, 99, 100])
    print(
        f"{LARGE:,} samples, {classes} classes: a decision takes {median:.0f} ms, 99% under "
        f"{most:.0f}, at most {longest:.0f}. The new ranking follows in {ranking:.1f} s. "
        f"Load {os.getloadavg()[0]:.1f}.",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="CIFAR-10N; without it, decisions are timed")
    parser.add_argument("--reviewed", type=int, nargs="+", default=[1000])
    parser.add_argument("--classes", type=int, nargs="+", default=[10, 50])
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if given.photos:
            errors_found(given.photos, Path(scratch), given.reviewed)
        for classes in () if given.photos else given.classes:
            decision_time(Path(scratch), classes)


if __name__ == "__main__":
    main()
