"""The verb that serves a review."""

import logging
import secrets
from contextlib import closing, suppress
from pathlib import Path
from typing import ClassVar

from fedsift.inference.verbs import load_model
from fedsift.reviewing.journal import open_journal
from fedsift.reviewing.ranking import gather_evidence
from fedsift.reviewing.results import corrected_folder
from fedsift.reviewing.server import listen, serving
from fedsift.reviewing.session import Session
from fedsift.reviewing.web import Site
from fedsift_base.errors import InputError
from fedsift_base.events import Event, emit, log
from noisy_data.storage.scene import SceneManifest
from noisy_data.storage.shard import open_shard
from noisy_learning.training.devices import blas_threads


class ReviewReady(Event):
    level: ClassVar[int] = logging.DEBUG

    link: str

    def __str__(self) -> str:
        return "The review's page is ready."  # the token stays out of logs


def review(
    run: str | Path,
    shard: str | Path,
    *,
    out: str | Path | None = None,
    port: int = 0,
    device: str = "auto",
) -> Path:
    """Serve a page on which a person corrects a shard's labels, the most suspect first.

    It prints the page's link, and returns once the reviewer has chosen Finish or pressed Ctrl-C.
    Each decision is on disk at once, and the same call takes the review up again. The page can be
    reached only from this machine, and the shard is never edited.

    Args:
        run: A finished run's folder, or a client's copy of one.
        shard: The shard whose labels to review.
        out: The review's folder, by default `NAME-review` for a shard in a folder `NAME`. It gets
            the decisions, `changes.csv` and the corrected shard.
        port: The port to listen on, at 127.0.0.1. By default any free one.
        device: `cpu`, `cuda`, `cuda:N`, or `auto` for a GPU if there is one.

    Returns:
        The corrected shard's folder, `out/NAME`.

    Raises:
        InputError: If the shard does not fit the run, the port is taken, or `out` holds anything
            but a review of these samples that is not open elsewhere.

    Example:
        >>> corrected = fedsift.review("runs/first", "shards/north")
        >>> fedsift.run(scene=corrected, backbone="auto", out="runs/second")
    """
    folder = Path(shard)
    if (folder / SceneManifest.FILE).is_file():
        raise InputError(f"{folder} is a scene. Review one shard, such as {folder / 'client-0'}.")
    model, opened = load_model(run, device=device), open_shard(folder)
    out = Path(f"{folder.resolve().name}-review" if out is None else out)
    corrected, token = corrected_folder(out, opened), secrets.token_urlsafe(24)
    with (
        listen(port) as listener,
        open_journal(out, opened) as journal,
        closing(Session(gather_evidence(model, opened), journal)) as session,
        blas_threads(1),  # the ranking leaves the other cores to the page
    ):
        for caution in session.findings.cautions():
            log.warning("%s", caution)
        log.info("Decisions are kept in %s: %s so far.", out, f"{len(session.decisions):,}")
        site = Site(session, out, token)
        with serving(site.app, listener) as address, suppress(KeyboardInterrupt):
            link = f"{address}/?token={token}"
            emit(ReviewReady(link=link))
            print(f"Open {link}\nTo end, choose Finish there, or press Ctrl-C here.", flush=True)
            site.ended.wait()
        site.finish()
    return corrected
