import numpy as np
import pytest
from PIL import Image

import fedsift
from fedsift_base.errors import InputError
from noisy_data.datasets import load_dataset
from noisy_data.importing.unlabelled import read_unlabelled
from noisy_data.storage.scene import open_scene
from tests.noisy_data.makers import pixels

TRAIN, TEST = [0, 49, 50, 1, 51, 0], [49, 50, 1]


@pytest.fixture
def source(tmp_path):
    """Image number n is grey with the value 20 n. Those of later classes are only listed."""
    folder = tmp_path / "webvision"
    train = [(f"google/q{n:04}/a b.jpg", label) for n, label in enumerate(TRAIN)]
    test = [(f"val{n:06}.jpg", label) for n, label in enumerate(TEST)]
    for parent, pairs in (folder, train), (folder / "val_images_256", test):
        for n, (name, label) in enumerate(pairs):
            if label < 50:
                (parent / name).parent.mkdir(parents=True, exist_ok=True)
                Image.new("L", (20 + n, 30), 20 * n).save(parent / name)
    lists = {
        "synsets": [f"n{n:08} crane, bird {n}" for n in range(52)],
        "train_filelist_google": [f"{name} {label}" for name, label in train],
        "val_filelist": [f"{name} {label}" for name, label in test],
    }
    (folder / "info").mkdir()
    for name, lines in lists.items():
        (folder / f"info/{name}.txt").write_text("\n".join(lines) + "\n")
    return folder


def test_a_scene_has_the_first_50_classes_and_no_truth(source, tmp_path):
    out = fedsift.build("webvision", source=tmp_path, out=tmp_path / "s", clients=2, noise="real")

    scene = open_scene(out)
    assert scene.test.manifest.task.classes == tuple(f"n{n:08} crane" for n in range(50))
    assert not (out / "truth").exists()
    found = [
        (round(image.mean() / 20), label)
        for shard in (*scene.clients, scene.test)
        for image, label in zip(shard.inputs, shard.labels, strict=True)
    ]
    assert (sorted(found[:4]), found[4:]) == ([(0, 0), (1, 49), (3, 1), (5, 0)], [(0, 49), (2, 1)])
    assert scene.test.inputs.shape == (2, 320, 320, 3)


def test_a_new_photo_is_prepared_as_the_test_set_is(source):
    photo = source / "val_images_256/val000000.jpg"
    Image.fromarray(pixels(256, 400, 3)).save(photo)
    data = load_dataset("webvision", source)

    new = read_unlabelled(photo, data.task).inputs

    np.testing.assert_array_equal(np.asarray(new), np.asarray(data.test_inputs[:1]))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("val_filelist", "a.jpg 0\nb.jpg 52", "line 2: expected a path and a label from 0 to 51"),
        ("val_filelist", "a.jpg 50", "no image of the first 50 classes"),
        ("train_filelist_google", "google/gone.jpg 3", "gone.jpg is missing"),
        ("synsets", "\n", "is empty"),
    ],
)
def test_a_faulty_list_is_refused(source, tmp_path, name, text, message):
    (source / f"info/{name}.txt").write_text(text)

    with pytest.raises(InputError, match=message):
        fedsift.build("webvision", source=source, out=tmp_path / "s", clients=1, noise="real")


def test_a_title_in_the_class_list_is_refused_and_odd_spaces_change_no_name(source):
    listed = source / "info" / "synsets.txt"
    text = listed.read_text()
    listed.write_text(text.replace(" crane,", "\xa0crane ;"), encoding="utf-8")
    assert load_dataset("webvision", source).task.classes[1] == "n00000001 crane"

    listed.write_text(f"Classes\n{text}")
    with pytest.raises(InputError, match="line 1: expected a WordNet id"):
        load_dataset("webvision", source)
