import json
import shutil

import pytest

import fedsift


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"strategy": "chunkd"}, "Did you mean 'chunked'"),
        ({"method": "gce", "method_options": "qq=1"}, "Did you mean 'q'"),
        ({"method": "gce", "method_options": "q=2"}, "q='2'"),
        ({"method": "gce", "method_options": "0.7"}, "name=value"),
        ({"model": "no_such_module:Net"}, "No module named 'no_such_module'"),
        ({"model": "tests.plugins:wrong_width"}, r"shape \(2, 11\)"),
        ({"method": "tests.plugins:wrong_width"}, "subclass of fedsift.Method"),
        ({"device": "cuda:99"}, "not there"),
        ({"strategy": "chunked", "window": 64}, "--window cannot exceed"),
        ({"min_clients": 3, "fraction": 0.5}, "only 2 client"),
        ({"grid": "flower"}, "--on simulation"),
        ({"on": "simulaton"}, "Did you mean 'simulation'"),
        ({"scene": "nowhere", "strategy": "x", "method": "y"}, "3 problems"),
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(settings, message, train, tmp_path):
    with pytest.raises(fedsift.InputError, match=message):
        train(**settings)

    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("name", ["inputs.npy", "labels.npy"])
@pytest.mark.parametrize("ending", [b"", b"\x07"], ids=["truncated", "edited"])
def test_a_damaged_shard_is_refused_before_training(name, ending, train, small_scene, tmp_path):
    path = shutil.copytree(small_scene, tmp_path / "scene") / "client-2" / name
    path.write_bytes(path.read_bytes()[:-1] + ending)

    with pytest.raises(fedsift.InputError, match=f"client-2/{name} does not match"):
        train(scene=tmp_path / "scene", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_methods_defaults_yield_to_the_user_even_at_the_usual_default(train):
    run = train(method="tests.plugins:WithDefaults", lr=0.01)

    settings = json.loads((run / "config.json").read_text())["settings"]
    assert (settings["lr"], settings["lr-schedule"]) == (0.01, "cosine")


@pytest.mark.parametrize(
    ("settings", "is_short", "is_near_chance"),
    [
        ({"rounds": 10, "batch_size": 128, "lr": 0.5}, True, False),
        ({"rounds": 5, "batch_size": 4, "lr": 1e-9}, False, True),
        ({"rounds": 5, "batch_size": 16, "strategy": "chunked"}, False, False),
        ({"rounds": 1, "batch_size": 128, "model": "linear"}, False, False),
    ],
    ids=str,
)
def test_a_short_or_useless_run_says_so(settings, is_short, is_near_chance, train, caplog):
    train(**settings)

    assert ("only about 10 optimiser step(s)" in caplog.text) == is_short
    assert ("is near chance, which is 10.0%" in caplog.text) == is_near_chance
    assert ("--backbone auto" in caplog.text) == (is_short or is_near_chance)
