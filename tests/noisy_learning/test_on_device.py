"""Whole runs on the test device. Cases come from the registries, so a new entry is covered too."""

import numpy as np
import pytest
import torch

import fedsift
from fed_protocol.run_format import RunConfig
from fedsift_base.errors import RunError
from fedsift_base.registry import look_up
from noisy_learning.backbones.cache import CACHE_VARIABLE
from noisy_learning.backbones.embedding import embed
from noisy_learning.backbones.finding import resolve
from noisy_learning.data.augment import AUGMENTATIONS
from noisy_learning.methods import METHODS
from noisy_learning.models import MODELS
from noisy_learning.models.blueprint import Blueprint
from strategies import STRATEGIES
from tests import tiny_backbones
from tests.deployment.threads import Threads
from tests.noisy_learning.models.tiny import NORMED, make_scene, train
from tests.noisy_learning.test_devices import stored
from tests.strict_device import DEVICE, strict_device
from tests.support import interrupted_in_round, metrics, model_bytes, patients, write_csv
from tests.tiny_backbones import WORDS

ROUNDS = 4  # enough for every phase of every method
HOOKS = ("prepare", "summarise", "advise")
# Options that would keep a later phase from so short a run.
GATES = ("min_gap", "coverage", "clean_below", "clean_up_to", "confidence")
SIGNS_OF_THE_LAST_PHASE = {"fedcorr": "relabelled", "feddiv": "kept", "fednoro": "noisy"}


class Careless(fedsift.Method):
    def loss(self, model, batch, state, moment):
        return (model(batch.inputs) * torch.ones(3)).mean()


@pytest.fixture
def device():
    with strict_device() as device:
        yield device


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    out = tmp_path_factory.mktemp("device") / "scene"
    return make_scene(out, size=96, shape=(16, 16, 3), noise="local-sym=0.1,0.5", holdout=0.2)


@pytest.fixture
def run(scene, device, tmp_path):
    def on_device(**settings):
        usual = {"device": DEVICE, "precision": "fp32", "batch_size": 32}
        train(scene, tmp_path / "run", **usual | settings)
        return tmp_path / "run"

    return on_device


@pytest.mark.parametrize("name", STRATEGIES)
def test_every_strategy(name, run, device):
    is_convex = name == "lbfgs"
    run(strategy=name, rounds=2, model="linear" if is_convex else NORMED)
    assert device.backward_passes or is_convex


@pytest.mark.parametrize("name", METHODS)
def test_every_method(name, run, device):
    kind = look_up("method", name, METHODS)
    has_phases = any(getattr(kind, hook) is not getattr(fedsift.Method, hook) for hook in HOOKS)
    opened = {gate: 0 for gate in GATES if gate in kind.Options.model_fields}
    folder = run(method=name, method_options=opened, rounds=ROUNDS if has_phases else 1, lr=0.05)
    assert device.backward_passes
    if sign := SIGNS_OF_THE_LAST_PHASE.get(name):
        reports = [each for line in metrics(folder) for each in line["reports"].values()]
        assert any(value for each in reports for key, value in each.items() if sign in key)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("dm-dyr-sh", "delay=0.5"),
        ("fedcorr", "sorting=1,clean-only=0,min-gap=0"),
        ("fedlsr", "view=rotate"),
        ("fednoro", "mixup=1,min-gap=0"),
    ],
)
def test_a_methods_other_branch(name, options, run, device):
    run(method=name, method_options=options, rounds=3, lr=0.05)
    assert device.backward_passes


def test_sift_on_a_model_of_plain_layers(device, tmp_path):
    scene = make_scene(tmp_path / "scene", size=80, clients=2, shape=(16, 16, 1))
    settings = {"model": "cnn", "rounds": 3, "batch_size": 40, "device": DEVICE}
    train(scene, tmp_path / "run", method="sift", **settings)
    assert device.backward_passes


@pytest.mark.parametrize("name", MODELS)
def test_every_model(name, device, monkeypatch):
    for draw in ("uniform_", "normal_"):  # first weights take longer than all the rest
        monkeypatch.setattr(torch.Tensor, draw, lambda tensor, *_, **__: tensor.zero_())
    model = Blueprint(name, (3, 32, 32), 3).architecture().to(DEVICE)
    with torch.no_grad():
        assert model(torch.ones(2, 3, 32, 32, device=DEVICE)).device == device.device


@pytest.mark.parametrize("name", AUGMENTATIONS)
def test_every_augmentation(name, device):
    pixels = torch.zeros(2, 320, 320, 3, dtype=torch.uint8, device=DEVICE)
    for view in (AUGMENTATIONS[name].for_training, AUGMENTATIONS[name].for_testing):
        assert view(pixels).device == device.device


@pytest.mark.parametrize(
    "settings",
    [
        {"secure_aggregation": True, "method": "sift"},
        {"secure_aggregation": True, "strategy": "lbfgs", "model": "linear"},
        {"compress": "low-rank", "rounds": 2},
        {"compress": "int8", "strategy": "chunked"},
        {"epsilon": 3, "strategy": "lbfgs", "model": "linear"},
        {"epsilon": 3, "strategy": "chunked", "norm": "group", "secure_aggregation": True},
        {"epsilon": 3, "strategy": "fedprox", "norm": "group", "augment": "crop-flip"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values())),
)
def test_private_and_compressed_runs(settings, run, device):
    run(**settings)
    assert device.backward_passes or settings["strategy"] == "lbfgs"


def test_a_method_that_mixes_devices_is_caught(scene, tmp_path):
    with pytest.raises(RunError, match="mul mixes host and device"), strict_device():
        train(scene, tmp_path / "run", device=DEVICE, method=f"{__name__}:Careless")


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "chunked", "method": "sift", "optimizer": "adamw", "weight_averaging": 0.9},
        {"strategy": "scaffold", "method": "coteaching", "augment": "crop-flip-rotate"},
    ],
    ids=lambda settings: settings["strategy"],
)
def test_a_run_moves_between_devices_with_all_its_state(settings, scene, tmp_path):
    """The test device has the CPU's arithmetic, so the weights are the same to the bit."""
    moved, unbroken = tmp_path / "moved", tmp_path / "unbroken"
    settings = settings | {"rounds": 3, "batch_size": 32, "precision": "fp32"}
    train(scene, unbroken, **settings)
    with interrupted_in_round(2):
        train(scene, moved, **settings)
    with strict_device(free_bytes=0) as device, interrupted_in_round(3):  # the shards do not fit
        fedsift.resume(moved, device=DEVICE)
    fedsift.resume(moved, device="cpu")
    assert device.backward_passes
    assert model_bytes(moved) == model_bytes(unbroken)


def test_a_deployed_client_keeps_what_it_computed_with(scene, tmp_path):
    shards = [shard.folder for shard in scene.clients[:2]]
    deployment = Threads(tmp_path, shards, scene.test.folder)
    deployment.nodes["client-0"]["device"], deployment.nodes["client-1"]["device"] = "auto", "cpu"
    with strict_device("cuda:0") as device:
        deployment.run(method="sift", device="cpu", rounds=1)
    assert device.backward_passes
    folders = "run", "client-0/latest", "client-1/latest"
    found = [stored(tmp_path / folder) for folder in folders]
    assert found == [("cpu", "auto"), ("cuda", "bf16"), ("cpu", "fp32")]


@pytest.mark.parametrize("precision", ["fp32", "auto"])
def test_only_fp32_turns_tf32_off_wherever_the_model_runs(precision, run, scene):
    seen, cudnn = set(), torch.backends.cudnn

    def note(module, inputs):
        if isinstance(module, torch.nn.Conv2d) and len(inputs[0]) > 2:  # not the first trial
            seen.add((cudnn.allow_tf32, cudnn.deterministic))

    with torch.nn.modules.module.register_module_forward_pre_hook(note):
        fedsift.load_model(run(precision=precision), device=DEVICE).probabilities(scene.test.folder)
    assert seen == {(False, True) if precision == "fp32" else (True, False)}


def test_a_resume_stores_where_it_went_on(scene, tmp_path):
    with strict_device("cuda:0"):
        train(scene, tmp_path / "run", device="auto", batch_size=32)
    assert stored(tmp_path / "run") == ("cuda", "bf16")
    fedsift.resume(tmp_path / "run", rounds=2, device="cpu")
    assert stored(tmp_path / "run") == ("cpu", "fp32")
    assert RunConfig.read(tmp_path / "run").resolved == {"precision": ["bf16", "fp32"]}


def use(run, shard):
    """Audit, predict and evaluate."""
    fedsift.audit(run, shard, out=run.parent / "audit.csv", device=DEVICE)
    fedsift.predict(run, shard, out=run.parent / "predicted.csv", device=DEVICE)
    found = fedsift.evaluate(run, shard, device=DEVICE)
    assert "alone" not in [warning.kind for warning in found.warnings]
    model = fedsift.load_model(run, device=DEVICE)
    assert all(parameter.is_cuda for parameter in model.module.parameters())
    np.testing.assert_allclose(model.probabilities(shard).sum(1), 1, rtol=1e-5)


def test_a_network_in_bf16_is_audited_and_used(run, scene):
    use(run(method="sift", precision="auto", rounds=2), scene.clients[0].folder)


@pytest.mark.parametrize("settings", [{}, {"model": "mlp", "rounds": 1}], ids=["linear", "mlp"])
def test_a_table(settings, device, tmp_path):
    table = write_csv(tmp_path / "patients.csv", patients(150))
    scene = fedsift.build(table, label_column="outcome", clients=2, out=tmp_path / "scene")
    fedsift.run(scene=scene, out=tmp_path / "run", device=DEVICE, **settings)
    use(tmp_path / "run", scene / "client-0")


@pytest.mark.parametrize("name", [name for name in vars(tiny_backbones) if name[:6] == "write_"])
def test_every_kind_of_backbone(name, scene, tmp_path, monkeypatch):
    monkeypatch.setenv(CACHE_VARIABLE, str(tmp_path / "cache"))
    backbone, folder = getattr(tiny_backbones, name)(tmp_path / "backbone"), scene.folder
    if "text" in name:
        rows = [{"note": f"{WORDS[n % 2]} {n}", "label": "ab"[n % 2]} for n in range(60)]
        table = write_csv(tmp_path / "notes.csv", rows)
        folder = fedsift.build(table, text_column="note", clients=2, out=tmp_path / "scene")
    with strict_device():
        fedsift.run(scene=folder, out=tmp_path / "run", backbone=backbone, rounds=2, device=DEVICE)
        if "text" in name:  # what follows the embedding is the same for every kind
            use(tmp_path / "run", folder / "client-0")
    assert [each.name[-4:] for each in (tmp_path / "cache").iterdir()] == ["bf16"]


@pytest.mark.parametrize("pooling", ["cls_token", "lasttoken", "max_tokens"])
def test_every_pooling_gives_the_cpus_embeddings(pooling, tmp_path):
    backbone = resolve(str(tiny_backbones.write_text_model(tmp_path, pooling)), "text")
    texts = ["good", "bad red cat"]
    with strict_device() as device:
        found = embed(backbone, texts, device=device.device, precision="fp32")
    np.testing.assert_allclose(found, embed(backbone, texts, precision="fp32"), atol=1e-6)
