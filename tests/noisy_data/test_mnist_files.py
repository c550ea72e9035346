import gzip
import struct

import numpy as np
import pytest

from fedsift_base.errors import InputError
from noisy_data.datasets import SourceError, load_dataset
from tests.noisy_data.makers import idx_bytes, pixels, write_mnist

IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
GOOD = idx_bytes(pixels(40, 28, 28, seed=40))


@pytest.mark.parametrize("zipped", [False, True])
@pytest.mark.parametrize(("name", "below"), [("mnist", ""), ("fashion-mnist", "FashionMNIST/raw")])
def test_idx_files_are_read_gzipped_or_not(tmp_path, name, below, zipped):
    write_mnist(tmp_path / below, zipped)

    data = load_dataset(name, tmp_path)

    assert np.array_equal(data.train_inputs[..., 0], pixels(40, 28, 28, seed=40))
    assert data.test_labels.tolist() == list(range(10))
    assert (data.task.dataset, data.task.shape) == (name, (28, 28, 1))


@pytest.mark.parametrize(
    ("name", "content"),
    [(f"{IMAGES}.gz", GOOD), (IMAGES, gzip.compress(GOOD)), ("train-images.idx3-ubyte", GOOD)],
    ids=["unzipped", "zipped", "dotted"],
)
def test_the_content_decides_whatever_the_name_says(tmp_path, name, content):
    (write_mnist(tmp_path) / IMAGES).unlink()
    (tmp_path / name).write_bytes(content)

    assert load_dataset("mnist", tmp_path).train_inputs.tobytes() == GOOD[16:]


FAULTS = {
    "is cut short": (IMAGES, GOOD[:-1]),
    "longer than its header": (IMAGES, GOOD + b"\0"),
    "ended before": (IMAGES, gzip.compress(GOOD)[:-20]),
    "CRC check failed": (IMAGES, gzip.compress(GOOD)[:-8] + bytes(8)),
    "not an IDX file": (IMAGES, b"<html>Not found</html>"),
    "not an IDX file of bytes with 1 dim": (LABELS, GOOD),
    "not an IDX file of bytes with 3 dim": (IMAGES, b""),
    "over the limit of 2 GiB": (IMAGES, GOOD[:4] + struct.pack(">3I", 2**31, 28, 28)),
    "holds no data": (IMAGES, idx_bytes(np.zeros((0, 28, 28)))),
    "39 labels for 40 images": (LABELS, idx_bytes(np.zeros(39))),
    "holds the label 10": (LABELS, idx_bytes(np.full(40, 10))),
    "same data set": (IMAGES, idx_bytes(np.zeros((40, 8, 8)))),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_faulty_file_is_refused(tmp_path, message):
    name, content = FAULTS[message]
    (write_mnist(tmp_path) / name).write_bytes(content)

    with pytest.raises(SourceError, match=message):
        load_dataset("mnist", tmp_path)


@pytest.mark.parametrize(
    ("name", "below", "message"),
    [
        ("mnist", "", f"has no {IMAGES}"),
        ("mnist", "absent", "is not a folder"),
        ("minst", "", "Did you mean 'mnist'"),
        ("digits", "", "takes no --source"),
        ("svhn", "absent", "does not exist"),
        ("cifar100", "", "has no meta"),
    ],
)
def test_a_wrong_source_is_refused(tmp_path, name, below, message):
    with pytest.raises(InputError, match=message):
        load_dataset(name, tmp_path / below)
