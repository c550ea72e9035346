import numpy as np
import pytest

import fedsift
from noisy_data.storage.scene import open_scene

RECIPE = {"clients": 2, "samples": 200, "noise": "global-sym=0.4"}


def test_the_held_out_part_is_taken_from_the_clients_own_samples(tmp_path):
    whole = open_scene(fedsift.build("digits", out=tmp_path / "whole", **RECIPE))
    split = open_scene(fedsift.build("digits", out=tmp_path / "split", holdout=0.25, **RECIPE))

    for before, after, facts in zip(
        whole.clients, split.clients, fedsift.inspect(split.folder).clients, strict=True
    ):
        held = after.holdout()
        assert (before.holdout(), facts.size, held.manifest.size) == (None, 75, 25)
        assert 15 < facts.flipped < 45
        order = np.argsort(np.concatenate([after.ids, held.ids]))
        for field in ("ids", "labels", "inputs"):
            joined = np.concatenate([getattr(after, field), getattr(held, field)])
            assert np.array_equal(joined[order], getattr(before, field)[np.argsort(before.ids)])


@pytest.mark.parametrize("name", ["shard.json", "labels.npy"])
def test_damage_to_the_held_out_part_is_found(name, tmp_path):
    scene = fedsift.build("digits", out=tmp_path / "scene", holdout=0.25, **RECIPE)
    (scene / "client-0" / "holdout" / name).write_bytes(b"")

    with pytest.raises(fedsift.InputError, match="checksum"):
        fedsift.inspect(scene)


@pytest.mark.parametrize("share", [-0.1, 1.0, float("nan")])
def test_an_impossible_share_is_refused(share, tmp_path):
    with pytest.raises(fedsift.InputError, match="--holdout"):
        fedsift.build("digits", out=tmp_path / "scene", holdout=share)
