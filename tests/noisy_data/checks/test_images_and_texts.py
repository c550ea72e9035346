import shutil

import numpy as np
from PIL import Image

import fedsift
from noisy_data.checks import samples, wording
from noisy_data.checks.neighbours import close_pairs
from noisy_data.checks.running import check_shard
from noisy_data.datasets import load_dataset
from noisy_data.schema.task import Task
from noisy_data.storage.shard import Part, open_shard, write_shard
from noisy_learning.backbones.cache_layout import CACHE_VARIABLE
from tests.noisy_data.importing.sources import save
from tests.noisy_data.makers import pixels
from tests.tiny_backbones import write_timm_model


def photo(seed, side=32):
    return Image.fromarray(pixels(5, 5, 3, seed=seed)).resize((side, side))


def write_photos(root, seeds):
    for seed in seeds:
        save(root / ("cat", "dog")[seed % 2] / f"{seed}.png", photo(seed))
    return root


def test_copies_are_named_with_both_files(warned, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(samples, "BLOCK_BYTES", 20_000)
    root = write_photos(tmp_path / "pets", range(40))
    assert warned(root) == {}
    save(root / "cat" / "again.jpg", photo(0), quality=60)
    save(root / "cat" / "large.jpg", photo(0).resize((100, 100)))
    shutil.copy(root / "dog" / "1.png", root / "cat" / "misfiled.png")

    found = warned(root)

    assert found == {
        "conflicting-duplicates": [
            "'cat/misfiled.png' and 'dog/1.png' are the same image under different labels: "
            "'cat', 'dog'. Keep the one whose label is right."
        ],
        "duplicates": [
            "'cat/0.png', 'cat/again.jpg' and 'cat/large.jpg' are nearly the same image. "
            "Keep only one."
        ],
    }
    assert found["duplicates"][0] in caplog.text


def test_one_image_in_the_training_and_the_test_folder_is_named(warned, tmp_path):
    train, test = (
        write_photos(tmp_path / "a", range(20)),
        write_photos(tmp_path / "b", range(19, 25)),
    )
    fedsift.import_data(train, out=tmp_path / "shards" / "north")
    fedsift.import_data(test, out=tmp_path / "shards" / "test")

    found = warned(train, fedsift.build, test=test, clients=1, noise="global-sym=1")
    (apart,) = fedsift.inspect(tmp_path / "shards").warnings

    assert list(found) == [apart.kind] == ["holdout-overlap"]
    assert found[apart.kind][0].startswith("'dog/19.png' (client-0) and 'dog/19.png' (test) are")
    assert apart.message.startswith("'dog/19.png' (north) and 'dog/19.png' (test) are the same")


def test_a_mark_or_a_tint_makes_another_image(warned, tmp_path):
    root = write_photos(tmp_path / "pets", range(40))
    marked, tinted = np.array(photo(0)), np.array(photo(2)) + np.array([30, -15, 0])
    marked[8:10, 8:10] = 0 if marked[8, 8].mean() > 128 else 255
    save(root / "dog" / "marked.png", marked)
    save(root / "dog" / "tinted.png", tinted.clip(0, 255).astype(np.uint8))

    assert warned(root) == {}


def test_a_blank_and_a_noisy_image_are_outliers(warned, tmp_path):
    root = write_photos(tmp_path / "pets", range(40))
    save(root / "cat" / "black.png", np.zeros((32, 32), np.uint8))
    save(root / "cat" / "snow.png", pixels(32, 32))

    blank, noisy = warned(root)["outliers"]

    assert blank.startswith("'cat/black.png' is blank")
    assert noisy.startswith("'cat/snow.png' is far noisier")


def grouped_shard(folder, groups, held_groups):
    """Its first two images are nearly equal."""
    images = np.array([photo(seed) for seed in range(len(groups) + len(held_groups))])
    images[1] = images[0] ^ 1
    task = Task(dataset="images", classes=("a",), shape=(32, 32, 3), mean=(0.5,), std=(0.2,))
    rows = np.arange(len(images))
    part = Part(images, 0 * rows, rows, groups=np.array([*groups, *held_groups]))
    write_shard(folder, task, part.take(rows[: len(groups)]), part.take(rows[len(groups) :]))
    return check_shard(open_shard(folder)).warnings


def test_a_group_may_be_alike_but_not_on_both_sides(tmp_path):
    assert grouped_shard(tmp_path / "apart", [7, 7, -1], [-1]) == []

    overlap, copies = grouped_shard(tmp_path / "mixed", [6, 7, 8], [9, 8])

    assert (overlap.kind, copies.kind) == ("group-overlap", "duplicates")
    assert overlap.message.startswith("'2' and '4' (held out) are of one patient")


def test_close_pairs_are_found_across_many_leaves():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(3000, 16)).astype(np.float32)
    vectors[2900:] = vectors[:100] + rng.normal(0, 0.02, (100, 16))

    pairs = close_pairs(vectors, radius=9, ratio=0.1, trees=3)

    assert pairs.tolist() == [[n, 2900 + n] for n in range(100)]


def texts(count):
    words = np.random.default_rng(0).integers(500, size=(count, 40))
    return [" ".join(f"w{word}" for word in row) for row in words]


def as_rows(texts):
    return [{"text": text, "label": "ab"[n % 2]} for n, text in enumerate(texts)]


def test_copied_edited_and_stray_texts_are_named(warned):
    own = texts(40)
    more = [own[0].upper().replace(" ", "\n"), "n/a", f"Fwd: {own[2]}", own[4][:60] + own[5]]

    found = warned(as_rows([*own, *more]), text_column="text")

    assert found.pop("outliers")[0].startswith("'42' is far shorter")
    assert found == {
        "duplicates": [
            "'1' and '41' are the same text. Keep only one.",
            "'3' and '43' are nearly the same text. Keep only one.",
        ]
    }


def test_a_flood_of_warnings_is_cut_short_and_counted(warned, monkeypatch, caplog):
    monkeypatch.setattr(wording, "MOST_KEPT", 8)

    found = warned(as_rows(texts(20) * 12), text_column="text")["duplicates"]

    assert len(found) == 9
    assert "'181' and 2 more are the same text" in found[0]
    assert found[-1].startswith("12 more cases")
    assert "lists 4 more" in caplog.text


def test_inspect_uses_the_embeddings_that_a_run_left(tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    shard = fedsift.import_data(write_photos(tmp_path / "pets", range(40)), out=tmp_path / "shard")
    assert fedsift.inspect(shard).warnings == []
    assert not (tmp_path / "cache").exists()
    backbone = write_timm_model(tmp_path / "vit")
    fedsift.run(scene=shard, backbone=backbone, rounds=1, workers=1, out=tmp_path / "run")
    # As a backbone would have it that sees a crop of the first image, and something odd.
    (file,) = (tmp_path / "cache").glob("*/*.npy")
    vectors = np.random.default_rng(0).normal(1, 0.3, (40, 256))
    vectors[1], vectors[2] = vectors[0] + 0.01, -vectors[2]
    np.save(file, (vectors / np.linalg.norm(vectors, axis=1, keepdims=True)).astype(np.float32))

    copies, odd = fedsift.inspect(shard).warnings

    assert copies.message.startswith("'cat/0.png' and 'cat/2.png' are nearly the same")
    assert odd.message.startswith("'cat/4.png' is unlike the other samples")


def test_digits_draw_no_warning(warned, tmp_path, monkeypatch):
    # Other tests leave digits' embeddings by random backbones, which the checks would use.
    monkeypatch.setenv("FEDSIFT_EMBEDDING_CACHE", str(tmp_path / "embeddings"))

    assert warned("digits", fedsift.build, noise="global-sym=0.4", holdout=0.1) == {}


def test_the_most_alike_digits_of_mnist_are_no_copies(warned, real_data, tmp_path):
    images = load_dataset("mnist", real_data / "mnist").train_inputs[[961, 7175, *range(20)]]
    np.savez(tmp_path / "few.npz", x=images, y=np.arange(22) % 2)

    assert warned(tmp_path / "few.npz") == {}


def test_mnist_draws_no_warning(warned, real_data):
    assert warned("mnist", fedsift.build, source=real_data / "mnist") == {}
