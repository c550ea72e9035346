import hashlib
import io
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
import torch
import torchvision
from safetensors.torch import save_file
from torch import nn

import fedsift
from fedsift_base.errors import InputError
from noisy_learning.models.blueprint import Blueprint
from noisy_learning.models.resnet50 import imagenet_weights
from tests.noisy_learning.models.tiny import (
    CPU,
    NORMED,
    Plain,
    assert_same,
    make_scene,
    normed,
    saved_model,
    train,
)

SHAPE = (3, 8, 8)
PUBLISHED = torchvision.models.ResNet50_Weights.IMAGENET1K_V1


class Twins(Plain):
    def build(self, make_model):
        return nn.ModuleList([make_model(), make_model()])


def used_weights(classes=3):
    model = normed(SHAPE, classes)
    model(torch.randn(4, *SHAPE))
    return dict(model.state_dict())


def start(path, method=Plain, initial=True, **changes):
    fields = {"name": NORMED, "shape": SHAPE, "classes": 3, "init_weights": str(path)}
    return Blueprint(**fields | changes).network(method(), 1, CPU, initial=initial).named_weights()


def prefixed(prefix, weights):
    return {prefix + name: tensor for name, tensor in weights.items()}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "weights"


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder on a loopback server, and an empty cache. Call it to say what file is published."""
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def publish(content):
            name = f"resnet50-{hashlib.sha256(content).hexdigest()[:8]}.pth"
            url = f"http://127.0.0.1:{server.server_port}/{name}"
            monkeypatch.setattr(PUBLISHED.value, "url", url)
            (tmp_path / name).write_bytes(content)
            return tmp_path / name

        yield publish
        server.shutdown()


def torch_bytes(content):
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "save",
    [
        save_file,
        torch.save,
        lambda weights, path: torch.save({"state_dict": prefixed("module.", weights)}, path),
    ],
)
def test_a_file_is_read_whatever_its_name(save, file):
    weights = used_weights()
    save(weights, file)
    assert_same(start(file), weights)


def test_a_head_for_another_class_count_is_replaced(file):
    weights = used_weights(classes=5)
    save_file(weights, file)
    head = {name: t for name, t in start("random").items() if name.startswith("7.")}
    assert_same(start(file), weights | head)


def test_group_norm_takes_batch_norms_scale_but_not_the_other_way_round(file):
    save_file(used_weights() | {"1.weight": torch.full((8,), 3.0)}, file)
    grouped = start(file, norm="group")
    assert (grouped["1.weight"] == 3).all()
    save_file(grouped, file)
    with pytest.raises(InputError, match="no BatchNorm statistics: pass --norm group"):
        start(file)


def test_files_and_methods_with_two_networks(file):
    first, second = used_weights(), used_weights()
    save_file(prefixed("0.", first) | prefixed("1.", second), file)
    assert_same(start(file, Twins), prefixed("0.", first) | prefixed("1.", second))
    assert_same(start(file), first)
    save_file(second, file)
    assert_same(start(file, Twins), prefixed("0.", second) | prefixed("1.", second))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"4.bias": None}, r"1 missing \(4.bias\)"),
        ({"0.weight": None}, r"1 missing \(0.weight\)"),
        ({"extra": torch.ones(1)}, r"1 not in the model \(extra\)"),
        ({"0.weight": torch.ones(8, 1, 3, 3)}, r"0.weight is \(8, 1, 3, 3\), not \(8, 3, 3, 3\)"),
        ({"7.weight": torch.ones(5, 9), "7.bias": torch.ones(5)}, "2 of another shape"),
        ({"7.bias": torch.full((3,), torch.nan)}, "NaN"),
        ({"7.bias": torch.full((3,), torch.inf)}, "infinite"),
    ],
)
def test_other_mismatches_are_errors(changes, message, file):
    save_file({name: t for name, t in (used_weights() | changes).items() if t is not None}, file)
    with pytest.raises(InputError, match=message):
        start(file)


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"some notes",
        b"\x40\0\0\0\0\0\0\0{",
        torch_bytes({"weight": torch.ones(99)})[:300],
        torch_bytes([torch.ones(1)]),
        torch_bytes({"epoch": 3}),
        torch_bytes(nn.Linear(1, 1)),
    ],
    ids=["empty", "text", "cut-safetensors", "cut-torch", "list", "number", "module"],
)
def test_what_is_not_weights_is_refused(content, file):
    file.write_bytes(content)
    with pytest.raises(InputError, match=r"damaged, or.*torch.save\(model.state_dict"):
        start(file)


def test_no_code_in_a_file_is_run(file, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "opened"), "w")

    torch.save({"weight": Trap()}, file)
    with pytest.raises(InputError, match="other than named tensors"):
        start(file)
    assert not (tmp_path / "opened").exists()


def test_only_the_initial_network_needs_the_file(file):
    assert_same(start(file, initial=False), start("random"))
    for path in (file, file.parent):
        with pytest.raises(InputError, match=r"Cannot read the weights.*auto, random or a file"):
            start(path)


def test_a_run_starts_from_a_finished_one_and_resumes_without_it(tmp_path):
    scene = make_scene(tmp_path / "scene")
    train(scene, tmp_path / "first", seed=7)
    weights, path = saved_model(tmp_path / "first"), tmp_path / "first" / "model.safetensors"
    train(scene, tmp_path / "second", init_weights=path, lr=1e-30, norm="frozen")
    path.unlink()
    assert fedsift.resume(tmp_path / "second", rounds=2).rounds == 2
    assert_same(saved_model(tmp_path / "second"), weights)


def test_which_starts_count_as_pretrained():
    def is_pretrained(name, setting):
        return Blueprint(name, SHAPE, 3, init_weights=setting).is_pretrained()

    assert [is_pretrained("resnet50", s) for s in ("auto", "random", "a.pt")] == [True, False, True]
    assert [is_pretrained("resnet18", s) for s in ("auto", "random", "a.pt")] == [
        False,
        False,
        True,
    ]


def test_resnet50_starts_from_torchvisions_weights_with_a_new_head(monkeypatch):
    theirs = torchvision.models.resnet50().eval()
    # The published file is older than BatchNorm's counters.
    state = {name: t for name, t in theirs.state_dict().items() if "num_batches" not in name}
    monkeypatch.setattr(
        type(PUBLISHED), "get_state_dict", lambda self, **_: {PUBLISHED: state}[self]
    )
    ours = Blueprint("resnet50", (1, 32, 32), 14).network(Plain(), 1, CPU, initial=True).module
    theirs.fc, grey = ours.fc, torch.randn(2, 1, 32, 32)
    with torch.no_grad():
        logits, expected = ours.eval()(grey), theirs(grey.repeat(1, 3, 1, 1))
    assert logits.shape == (2, 14)
    torch.testing.assert_close(logits, expected, rtol=1e-3, atol=1e-3)


def test_the_download_is_kept_for_the_next_run(served):
    weights = used_weights()
    published = served(torch_bytes(weights))
    assert_same(imagenet_weights(), weights)
    published.unlink()
    assert_same(imagenet_weights(), weights)


@pytest.mark.parametrize(("fault", "cause"), [("gone", "404"), ("altered", "invalid hash")])
def test_a_failed_download_names_the_local_alternative(fault, cause, served):
    published = served(torch_bytes(used_weights()))
    published.unlink()
    if fault == "altered":
        published.write_bytes(torch_bytes(used_weights()))
    with pytest.raises(InputError, match=f"{cause}.*--init-weights FILE"):
        start("auto", name="resnet50")
