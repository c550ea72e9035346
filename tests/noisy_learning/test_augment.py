import itertools
import math

import pytest
import torch
from torchvision.transforms import RandomResizedCrop
from torchvision.transforms import functional as reference

from fedsift_base.errors import InputError
from noisy_learning.data.augment import AUGMENTATIONS, Augmentation, augmentation_for, rotate
from noisy_learning.training.randomness import seeded_torch


@pytest.fixture(autouse=True)
def seeded():
    with seeded_torch(0, torch.device("cpu")):
        yield


def images(count, height, width, channels=3):
    return torch.randint(1, 256, (count, height, width, channels), dtype=torch.uint8)


def as_bytes(planes):
    return planes.contiguous().numpy().tobytes()


def draws_behind(outputs, image, padding, size):
    """For each output, the (top, left, mirrored) with which torchvision makes it from `image`."""
    padded = reference.pad(image.permute(2, 0, 1), [padding])
    places = [range(whole - part + 1) for whole, part in zip(padded.shape[1:], size, strict=True)]
    draws = {}
    for top, left in itertools.product(*places):
        crop = reference.crop(padded, top, left, *size)
        draws[as_bytes(crop)] = top, left, False
        draws[as_bytes(reference.hflip(crop))] = top, left, True
    return [draws[as_bytes(output.permute(2, 0, 1))] for output in outputs]


@pytest.mark.parametrize("channels", [1, 3])
def test_one_batch_holds_every_crop_and_flip_that_torchvision_makes(channels):
    image = images(1, 12, 10, channels)
    outputs = AUGMENTATIONS["crop-flip"].for_training(image.expand(3000, -1, -1, -1))
    draws = draws_behind(outputs, image[0], 4, (12, 10))
    assert len(set(draws)) == 9 * 9 * 2
    assert sum(mirrored for *_, mirrored in draws) / 3000 == pytest.approx(0.5, abs=0.03)


def test_each_output_comes_from_its_own_input_which_is_left_alone():
    pixels = images(8, 32, 32)
    before = pixels.clone()
    outputs = AUGMENTATIONS["crop-flip"].for_training(pixels)
    draws = [draws_behind([o], i, 4, (32, 32))[0] for o, i in zip(outputs, pixels, strict=True)]
    assert len(set(draws)) > 4
    assert torch.equal(pixels, before)


def test_the_224_crop_is_random_in_training():
    image = images(1, 226, 227)
    outputs = AUGMENTATIONS["crop224-flip"].for_training(image.expand(60, -1, -1, -1))
    tops, lefts, mirrored = map(
        set, zip(*draws_behind(outputs, image[0], 0, (224, 224)), strict=True)
    )
    assert (tops, lefts, mirrored) == ({0, 1, 2}, {0, 1, 2, 3}, {False, True})


@pytest.mark.parametrize("size", [(256, 256), (227, 225), (224, 224)])
def test_the_224_crop_is_central_in_testing(size):
    pixels, augmentation = images(2, *size), AUGMENTATIONS["crop224-flip"]
    expected = reference.center_crop(pixels.permute(0, 3, 1, 2), [224])
    assert torch.equal(augmentation.for_testing(pixels).permute(0, 3, 1, 2), expected)
    assert augmentation.output_size(*size) == (224, 224)


@pytest.mark.parametrize("size", [(32, 32), (15, 22)])
def test_rotation_matches_torchvision(size):
    degrees = torch.tensor([-20, -7.3, 0, 1.1, 13, 20])
    pixels = images(len(degrees), *size)
    outputs = rotate(pixels, degrees.deg2rad())
    for image, output, angle in zip(pixels, outputs, degrees.tolist(), strict=True):
        expected = reference.rotate(image.permute(2, 0, 1), angle)
        assert torch.equal(output.permute(2, 0, 1), expected)


def test_angles_differ_between_samples_and_fill_the_range():
    dot = torch.zeros(400, 61, 61, 1, dtype=torch.uint8)
    dot[:, 29:32, 57:60] = 1
    outputs = Augmentation(degrees=20).for_training(dot)
    centres = torch.stack([output[..., 0].nonzero().float().mean(0) - 30 for output in outputs])
    angles = torch.atan2(*centres.T) * 180 / math.pi
    quartiles = angles.quantile(torch.linspace(0, 1, 5))
    assert quartiles.tolist() == pytest.approx([-20, -10, 0, 10, 20], abs=2.5)


@pytest.mark.parametrize("name", ["crop-flip", "crop-flip-rotate", "crop224-flip"])
def test_the_seed_decides_the_draws(name):
    pixels = images(2, 230, 230)

    def drawn(seed):
        with seeded_torch(seed, pixels.device):
            return AUGMENTATIONS[name].for_training(pixels)

    assert drawn(1).dtype == torch.uint8
    assert torch.equal(drawn(1), drawn(1))
    assert not torch.equal(drawn(1), drawn(2))


def test_none_changes_nothing_and_draws_nothing():
    pixels = images(2, 8, 8)
    state = torch.get_rng_state()
    assert augmentation_for("none", "cifar10").for_training(pixels) is pixels
    assert AUGMENTATIONS["crop-flip-rotate"].for_testing(pixels) is pixels
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("datasets", "expected"),
    [
        (["mnist", "fashion-mnist", "digits", "my-own"], Augmentation()),
        (["svhn", "cifar10", "cifar10n"], Augmentation(padding=4, flips=True)),
        (["cifar100", "cifar100n"], Augmentation(padding=4, flips=True, degrees=20)),
        (["clothing1m"], Augmentation(side=224, flips=True)),
        (["webvision"], Augmentation(side=299, flips=True, resizes=True)),
    ],
)
def test_auto_is_the_benchmarks_choice(datasets, expected):
    assert {augmentation_for("auto", dataset) for dataset in datasets} == {expected}


def test_resized_crops_lie_where_torchvisions_do():
    # Each pixel holds its own place, so a crop's corners tell its box.
    places = torch.stack(torch.meshgrid(torch.arange(32), torch.arange(40), indexing="ij"), 2)
    crops = Augmentation(side=24, resizes=True).for_training(
        (6 * places).to(torch.uint8).expand(1500, -1, -1, -1)
    )
    first, last = crops[:, 0, 0] / 6, crops[:, -1, -1] / 6
    sizes = (last - first) * 24 / 23
    ours = torch.cat([(first + last + 1 - sizes) / 2, sizes], 1)
    ranges = torch.empty(1, 32, 40), (0.08, 1), (3 / 4, 4 / 3)
    theirs = torch.tensor([RandomResizedCrop.get_params(*ranges) for _ in crops]).float()
    assert crops.shape == (1500, 24, 24, 2)
    for statistic in torch.mean, torch.std:
        assert torch.allclose(statistic(ours, 0), statistic(theirs, 0), atol=0.7)


def test_an_unknown_name_suggests_the_nearest():
    with pytest.raises(InputError, match="Did you mean 'crop-flip'"):
        augmentation_for("cropflip", "cifar10")


@pytest.mark.parametrize(("name", "size"), [("crop224-flip", (256, 223)), ("crop-flip", (4, 32))])
def test_too_small_an_image_is_refused(name, size):
    with pytest.raises(InputError, match=f"these are {size[0]} x {size[1]}.*--augment"):
        AUGMENTATIONS[name].output_size(*size)
