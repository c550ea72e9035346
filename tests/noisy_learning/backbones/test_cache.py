import multiprocessing
import os
import signal

import numpy as np
import pytest
import torch

from fedsift_base.errors import InputError
from fedsift_base.events import subscribed
from noisy_learning.backbones.cache import CACHE_VARIABLE, DATABASE, default_cache, embed_cached
from noisy_learning.backbones.embedding import Embedder, TextsTruncated, embed
from noisy_learning.backbones.finding import resolve
from noisy_learning.backbones.text import TextEncoder
from tests.noisy_learning.backbones.samples import Watched, images, texts

TEXTS = list(dict.fromkeys(texts(60)))[:50]
forks = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


@pytest.fixture
def computed(monkeypatch):
    """How many samples each chunk sent through the model. Chunks hold ten texts."""
    counts, compute = [], Embedder.compute
    monkeypatch.setattr(TextEncoder, "chunk", 10)

    def counting(self, chunk):
        counts.append(len(chunk))
        return compute(self, chunk)

    monkeypatch.setattr(Embedder, "compute", counting)
    return counts


@pytest.fixture
def cached(text_backbone, tmp_path, computed):
    def call(samples=TEXTS, checksum="all", backbone=text_backbone, **given):
        given = {"cache": tmp_path / "cache", "threads": 1, "precision": "fp32"} | given
        return embed_cached(backbone, samples, checksum, **given)

    return call


def start(work):
    """Forked, since a fresh process would spend ten seconds on imports."""

    def alone():
        torch.set_num_threads(1)
        work()

    process = multiprocessing.get_context("fork").Process(target=alone, daemon=True)
    process.start()
    return process


def test_the_second_call_reads_no_sample(cached, text_backbone):
    first = cached()
    again = cached(Watched(TEXTS, pytest.fail))

    assert isinstance(again, np.memmap)
    assert not again.flags.writeable
    assert np.array_equal(first, again)
    assert np.array_equal(first, embed(text_backbone, TEXTS, threads=1, precision="fp32"))


def test_another_scene_of_the_same_samples_reuses_them(cached, computed):
    whole = cached()
    computed.clear()

    other = cached([*TEXTS[::-3], "new", "new"], "other")

    assert computed == [1]
    assert np.array_equal(other[:-2], whole[::-3])


def test_images_are_known_by_their_pixels(cached, computed, image_backbone):
    first = cached(images(3), "three", image_backbone)
    more = cached(images(5), "five", image_backbone)

    assert computed == [3, 2]
    assert np.array_equal(more[:3], first)


def test_other_preprocessing_or_precision_is_computed_anew(cached, computed, image_backbone):
    larger = resolve(str(image_backbone.folder), "image", image_size=48)

    cached(images(3), backbone=image_backbone)
    cached(images(3), backbone=image_backbone, precision="bf16")
    cached(images(3), backbone=larger)

    assert computed == [3, 3, 3]


@forks
@pytest.mark.parametrize("fatal", [3, 27])
def test_a_kill_costs_one_chunk_and_changes_no_bit(cached, computed, tmp_path, fatal):
    unbroken = cached(cache=tmp_path / "unbroken")
    computed.clear()

    def die(index):
        if index == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    process = start(lambda: cached(Watched(TEXTS, die)))
    process.join(60)

    assert process.exitcode == -signal.SIGKILL
    assert np.array_equal(cached(), unbroken)
    assert sum(computed) == len(TEXTS) - fatal // 10 * 10
    assert not list(tmp_path.rglob("*.partial"))


@forks
def test_processes_that_share_samples_see_the_same_values(cached, computed, tmp_path):
    cached(["warm"], "warm", cache=tmp_path / "warm")
    together = multiprocessing.get_context("fork").Barrier(3)

    def work(number, samples, checksum):
        compute = Embedder.compute
        Embedder.compute = lambda self, chunk: compute(self, chunk) + number  # as hardware might
        together.wait(60)
        np.save(tmp_path / f"{number}.npy", cached(samples, checksum))

    jobs = [(0, TEXTS, "all"), (1, TEXTS, "all"), (2, TEXTS[:-1], "most")]
    processes = [start(lambda job=job: work(*job)) for job in jobs]
    for process in processes:
        process.join(60)

    first, second, third = (np.load(tmp_path / f"{number}.npy") for number in range(3))
    assert np.array_equal(first, second)
    assert np.array_equal(first[:-1], third)


def test_the_warning_of_cut_texts_comes_from_the_cache_too(cached):
    cached(["cat " * 99, "dog"])
    events = []

    with subscribed(events.append):
        cached(["cat " * 99, "dog"])

    assert events == [TextsTruncated(count=1, total=2, max_tokens=32)]


@pytest.mark.parametrize("kept_bytes", [0, 500])
def test_a_cut_file_is_made_again_from_the_database(cached, computed, tmp_path, kept_bytes):
    whole = np.array(cached())
    computed.clear()
    os.truncate(next(tmp_path.rglob("*.npy")), kept_bytes)

    assert np.array_equal(cached(), whole)
    assert computed == []


def test_a_damaged_database_is_named(cached, tmp_path):
    cached()
    next(tmp_path.rglob(DATABASE)).write_bytes(b"damaged" * 999)

    with pytest.raises(InputError, match=f"{DATABASE} is damaged"):
        cached(checksum="other")


def test_a_cache_that_cannot_be_written_names_the_variable(cached, tmp_path):
    (tmp_path / "file").touch()

    with pytest.raises(InputError, match=CACHE_VARIABLE):
        cached(cache=tmp_path / "file" / "cache")


def test_no_samples_give_no_rows(cached):
    assert cached([]).shape == (0, 16)


def test_where_the_cache_is(cached, monkeypatch, tmp_path):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "chosen"))
    assert cached(cache=None).filename.is_relative_to(tmp_path / "chosen")
    assert (tmp_path / "chosen").stat().st_mode & 0o077 == 0

    monkeypatch.delenv(CACHE_VARIABLE)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert default_cache() == tmp_path / "fedsift" / "embeddings"
