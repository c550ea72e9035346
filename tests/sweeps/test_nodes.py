"""Shares of a node, its cache, and run folders on their way back."""

import shutil
from contextlib import suppress

import pytest

import fedsift
from fedsift.sweeps import node_cache, transfer
from fedsift.sweeps.driver import Resources, has_room, resources_for
from fedsift.sweeps.node_cache import NodeCache
from tests.support import interrupted_in_round, model_bytes

ONE_CORE = {"cores": 1, "device": "auto"}


@pytest.mark.parametrize(
    ("settings", "nodes", "workers", "cells", "expected"),
    [
        ({}, [(8, 0)], 0, 60, (1, 0)),
        ({"cores": 6}, [(8, 0)], 0, 60, (6, 0)),
        ({"cores": 16}, [(4, 0), (8, 0)], 0, 60, (8, 0)),
        ({}, [(0, 0)], 0, 60, (1, 0)),
        ({}, [(16, 2)], 0, 60, (1, 0.5)),
        ({}, [(16, 2)], 0, 2, (1, 1)),
        ({}, [(2, 2)], 0, 60, (1, 1)),
        ({}, [(16, 2)], 6, 60, (1, 0.333)),
        ({"cores": 8}, [(64, 0), (4, 1)], 0, 60, (4, 1)),
        ({"device": "cpu"}, [(16, 2)], 0, 60, (1, 0)),
    ],
)
def test_a_cells_share(settings, nodes, workers, cells, expected):
    nodes = [Resources(*node) for node in nodes]

    assert resources_for(
        **ONE_CORE | settings, nodes=nodes, workers=workers, cells=cells
    ) == Resources(*expected)


@pytest.mark.parametrize(
    ("share", "node", "workers", "most"),
    [((1, 0), (4, 0), 0, 5), ((1, 0.5), (16, 1), 0, 3), ((1, 0), (4, 0), 2, 2)],
)
def test_at_most_one_cell_waits_in_ray(share, node, workers, most):
    assert has_room([Resources(*share)] * (most - 1), [Resources(*node)], workers)
    assert not has_room([Resources(*share)] * most, [Resources(*node)], workers)


def test_a_node_fetches_a_scene_once_and_keeps_the_latest(small_scene, tmp_path, monkeypatch):
    monkeypatch.setattr(node_cache, "KEPT_SCENES", 1)
    cache, fetched = NodeCache(tmp_path), []

    def fetch(folder):
        fetched.append(folder.name)
        shutil.copytree(small_scene, folder)

    for number, checksum in enumerate("aaba"):
        cache.lend_scene(checksum, fetch, tmp_path / f"lent-{number}")

    assert fetched == ["a", "b", "a"]
    assert fedsift.inspect(tmp_path / "lent-2") == fedsift.inspect(small_scene)


def test_a_node_clears_away_only_the_cells_that_were_killed(tmp_path):
    with NodeCache(tmp_path).workplace() as running:
        (killed := running.with_name("killed")).mkdir()
        with NodeCache(tmp_path).workplace() as other:
            assert set(running.parent.iterdir()) == {running, other}

    assert not killed.exists()
    assert not running.exists()


def test_a_runs_return_can_be_cut_off_after_any_file(train, small_scene, tmp_path, monkeypatch):
    far, settings = tmp_path / "far", {"method": "tests.plugins:Remembering", "rounds": 4}
    with interrupted_in_round(2):
        train(out=far, **settings)
    early = transfer.pack(far)
    fedsift.resume(far)
    late, write_whole = transfer.pack(far), transfer.write_whole

    for cut in range(len(late) - 4, len(late) + 1):
        near, allowed = tmp_path / f"near-{cut}", iter(range(cut))
        transfer.merge_run(early, near, small_scene, None)
        with monkeypatch.context() as patch, suppress(StopIteration):
            patch.setattr(transfer, "write_whole", lambda *a, n=allowed: (next(n), write_whole(*a)))
            transfer.merge_run(late, near, small_scene, None)

        assert (near / "summary.json").exists() == (cut == len(late))
        fedsift.resume(near)
        assert model_bytes(near) == model_bytes(far)


def test_a_nodes_files_stay_inside_the_run_folder(tmp_path):
    with pytest.raises(fedsift.RunError, match="outside"):
        transfer.unpack({"../stray": b""}, tmp_path / "run")
