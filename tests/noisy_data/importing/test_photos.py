"""The larger copies that a backbone sees."""

import numpy as np
import pytest
from PIL import ExifTags, Image

import fedsift
from noisy_data.importing.unlabelled import read_unlabelled
from noisy_data.storage.photos import PHOTOS
from noisy_data.storage.scene import open_scene
from noisy_data.storage.shard import open_shard
from tests.noisy_data.importing.sources import write


def save(path, size, colour="red", **metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, colour).save(path, **metadata)


@pytest.mark.parametrize(
    ("size", "flags", "seen"),
    [
        ((3600, 2400), {}, (384, 256)),
        ((600, 400), {}, (384, 256)),
        ((100, 70), {}, (100, 70)),
        ((4096, 512), {}, (1024, 128)),
        ((40, 30), {}, None),
        ((600, 400), {"image_size": 400}, None),
    ],
)
def test_a_copy_is_kept_if_it_holds_more_than_the_pixels(size, flags, seen, imported, tmp_path):
    save(tmp_path / "i/a/1.jpg", size)

    shard = imported(tmp_path / "i", **flags)

    (image,) = shard.originals()
    assert (image.mode, image.size) == ("RGB", seen or shard.inputs.shape[2:0:-1])
    assert (shard.folder / PHOTOS).exists() == bool(seen)
    (new,) = read_unlabelled(tmp_path / "i", shard.manifest.task, for_backbone=True).originals()
    assert new.tobytes() == image.tobytes()


def test_a_copy_keeps_detail_stands_upright_and_has_no_metadata(imported, tmp_path):
    stripes = np.tile(np.repeat([0, 255], 4).astype(np.uint8), (512, 96))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Artist] = 6, "SECRET"
    (tmp_path / "i/a").mkdir(parents=True)
    Image.fromarray(stripes).save(tmp_path / "i/a/1.jpg", exif=exif, comment="SECRET")

    shard = imported(tmp_path / "i")

    image = np.asarray(shard.originals()[0])
    assert image.shape == (384, 256, 3)
    assert image[:, 0].std() > 80 > 20 > shard.inputs.std()
    assert b"SECRET" not in (shard.folder / PHOTOS).read_bytes()


def test_copies_stay_with_their_samples(imported, tmp_path):
    for n in range(12):
        save(tmp_path / f"i/{n % 2}/{n}.png", (80 + n, 90) if n % 3 else (20, 20), (20 * n, 0, 0))
    write(tmp_path / "i/0/5.jpg", "not an image")
    shard = imported(tmp_path / "i", holdout=0.25, skip_bad=True)
    review = write(tmp_path / "review.csv", "index,label\n0,1\n")
    checksums = shard.inputs_checksum, shard.manifest.checksum
    fedsift.import_data(shard.folder, out=shard.folder, corrections=review, force=True)
    corrected = open_shard(shard.folder)
    flags = {"clients": 2, "holdout": 0.25, "skip_bad": True}
    scene = open_scene(fedsift.build(tmp_path / "i", out=tmp_path / "scene", **flags))

    for part in (corrected, corrected.holdout(), scene.test, *scene.clients):
        for name, image in zip(part.names, part.originals()[:], strict=True):
            n = int(name[2:-4])
            assert image.size == ((80 + n, 90) if n % 3 else (64, 64))
            assert image.getpixel((9, 9))[0] == pytest.approx(20 * n, abs=3)
    assert corrected.inputs_checksum == checksums[0] != corrected.holdout().inputs_checksum
    assert corrected.manifest.checksum != checksums[1]


def test_copies_are_checked_but_do_not_change_the_shard(imported, tmp_path):
    save(tmp_path / "i/a/1.jpg", (600, 400))
    shard = imported(tmp_path / "i")

    (shard.folder / PHOTOS).write_bytes(b"")
    with pytest.raises(fedsift.InputError, match=r"photos\.bin does not match"):
        open_shard(shard.folder)
    for file in shard.folder.glob("photo*"):
        file.unlink()

    plain = open_shard(shard.folder)
    assert plain.manifest.checksum == shard.manifest.checksum
    assert plain.inputs_checksum != shard.inputs_checksum
