import numpy as np
import pytest
import torch
from torch import nn
from torchvision.transforms import functional as reference

import fedsift
from fedsift_base.errors import InputError
from noisy_data.storage.shard import open_shard
from noisy_learning.data import samples as samples_module
from noisy_learning.data.augment import AUGMENTATIONS, Augmentation
from noisy_learning.data.samples import Samples
from tests.noisy_learning.models.tiny import CPU, assert_same, make_scene, normed


@pytest.fixture(scope="module")
def shard(tmp_path_factory):
    return make_scene(tmp_path_factory.mktemp("samples") / "scene", size=300, clients=1).clients[0]


def samples_of(shard, augmentation=AUGMENTATIONS["none"], **task):
    return Samples(shard, shard.manifest.task.model_copy(update=task), augmentation, CPU)


def test_a_batch_is_normalised_as_torchvision_does_it(shard):
    task, indices = shard.manifest.task, [7, 0, 299]
    batch = samples_of(shard).batch(torch.tensor(indices))
    images = torch.stack([reference.to_tensor(shard.inputs[i].copy()) for i in indices])
    torch.testing.assert_close(batch.inputs, reference.normalize(images, task.mean, task.std))
    assert batch.labels.tolist() == shard.labels[indices].tolist()
    assert batch.indices.tolist() == indices


@pytest.mark.parametrize("augment", [True, False])
@pytest.mark.parametrize(
    "augmentation",
    [Augmentation(), Augmentation(4), Augmentation(side=6), Augmentation(4, 8, True, 20)],
)
def test_batches_have_their_channels_last(augmentation, augment, shard):
    inputs = samples_of(shard, augmentation).batch(torch.arange(5), augment=augment).inputs
    assert inputs.is_contiguous(memory_format=torch.channels_last)
    assert inputs.shape == (5, 3, *augmentation.output_size(8, 8))


def test_only_training_batches_are_augmented(shard):
    augmented, indices = samples_of(shard, AUGMENTATIONS["crop-flip"]), torch.arange(20)
    plain = samples_of(shard).batch(indices).inputs
    assert_same(augmented.batch(indices, augment=False).inputs, plain)
    assert_same(augmented.logits(nn.Identity(), indices), plain)
    assert not torch.equal(augmented.batch(indices).inputs, plain)


def test_classes_are_matched_by_name(shard):
    samples = samples_of(shard, classes=("2", "other", "0", "1"))
    assert samples.labels.tolist() == np.array([2, 3, 0])[shard.labels].tolist()
    with pytest.raises(InputError, match=r"class\(es\) '1', which the run has not"):
        samples_of(shard, classes=("0", "2"))


def test_scoring_covers_every_sample_and_leaves_the_model_as_it_was(shard):
    samples, model = samples_of(shard), normed((3, 8, 8), 3)
    accuracy, loss = samples.score(model)
    assert model.training
    assert not model[1].running_mean.any()
    logits = model.eval()(samples.batch(torch.arange(300)).inputs).detach()
    assert accuracy == pytest.approx(float((logits.argmax(1) == samples.labels).float().mean()))
    assert loss == pytest.approx(float(nn.functional.cross_entropy(logits, samples.labels)))


def test_an_upload_in_pieces_keeps_every_byte(shard, monkeypatch):
    monkeypatch.setattr(samples_module, "UPLOAD_BYTES", 7 * 8 * 8 * 3)
    assert_same(samples_module._upload(shard, CPU), torch.tensor(shard.inputs))


def test_a_shard_too_large_for_the_gpu_stays_on_the_host(shard, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (3 * shard.inputs.nbytes, 0))
    assert samples_module._upload(shard, torch.device("cuda", 0)) is None


def test_features_are_what_a_model_is_fed(tmp_path):
    (tmp_path / "t.csv").write_text("age,sex,label\n1,f,a\n3,m,b\n,m,b\n")
    shard = open_shard(fedsift.import_data(tmp_path / "t.csv", out=tmp_path / "shard"))
    task, vectors = shard.manifest.task, np.eye(3, 4, dtype=np.float32)

    table = Samples(shard, task, Augmentation(), CPU).features
    embedded = Samples(shard.embedded(vectors), task.embedded(4), Augmentation(), CPU).features

    assert table.tolist() == [[-1, 0, 1, 0, 0], [1, 0, 0, 1, 0], [0, 1, 0, 1, 0]]
    assert embedded.tolist() == (2 * vectors).tolist()
    with pytest.raises(fedsift.InputError, match=r"embeddings of 4 numbers, but the run has .* 5"):
        Samples(shard.embedded(vectors), task.embedded(5), Augmentation(), CPU)
