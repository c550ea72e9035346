import numpy as np
import pytest
import torch
from torch import nn

from fedsift_base.errors import InputError
from noisy_learning.data.samples import Batch
from noisy_learning.methods import METHODS
from noisy_learning.methods.helpers import views
from tests.noisy_learning.methods import rigs
from tests.noisy_learning.methods.rigs import Echo, Held, at, given, make, softmax, value

FORMULAS = {
    "ce": ("", lambda p: -np.log(p)),
    "sce": ("alpha=0.3,beta=2", lambda p: -0.3 * np.log(p) - 2 * np.log(1e-4) * (1 - p)),
    "gce": ("q=0.4", lambda p: (1 - p**0.4) / 0.4),
    "mae": ("scale=2", lambda p: 2 * (1 - p)),
    "rce": ("scale=2", lambda p: -2 * np.log(1e-4) * (1 - p)),
    "focal": ("gamma=3", lambda p: -((1 - p) ** 3) * np.log(p)),
}
# By hand, for p = (1/2, 1/4, 1/4) and the first label.
WORKED = {
    ("rce", ""): 4.605170,  # ln(10,000) / 2
    ("nrce", ""): 0.575646,  # an eighth of that
    ("nmae", ""): 0.125,
    ("nce", ""): 0.2,  # ln 2 over ln 2 + 2 ln 4
    ("nce", "scale=3"): 0.6,
    ("ngce", ""): 0.236343,  # 0.384428 over 0.384428 + 2 x 0.621071
    ("ngce", "q=1"): 0.25,
    ("focal", ""): 0.490129,  # ln 2 over the root of 2
    ("focal", "gamma=0"): 0.693147,
    ("nfocal", ""): 0.169521,  # 0.707107 over 0.707107 + 4 x 0.866025
    ("nfocal", "gamma=2"): 0.1,
}


@pytest.mark.parametrize(("name", "options"), WORKED)
def test_worked_values_and_finite_gradients_at_certainty(name, options):
    method, model = make(name, options), Echo()
    found = value(method, Held(np.log([[2, 1, 1]]), [0]))
    assert found == pytest.approx(WORKED[name, options], abs=2e-6)
    method.loss(model, Held([[200, 0, 0]] * 2, [0, 1]).whole(), {}, at()).backward()
    assert model.shift.grad.isfinite().all()


@pytest.mark.parametrize(
    ("name", "expected"),
    [("ce", 0.979525), ("sce", 5.268718), ("gce", 0.650478), ("mae", 0.561409)],
)
def test_check_values(name, expected):
    assert value(make(name), Held([[2, 1, 0], [0, 1, 0]], [0, 2])) == pytest.approx(
        expected, abs=2e-6
    )


@pytest.mark.parametrize("name", FORMULAS)
def test_formula_alone_and_with_mixup(name):
    (options, formula), (rows, labels) = FORMULAS[name], rigs.random_rows()
    expected = formula(given(softmax(rows), labels)).mean()
    assert value(make(name, options), Held(rows, labels)) == pytest.approx(expected, rel=1e-5)
    share, other = rigs.draws(8, 2)
    p = softmax(share * rows + (1 - share) * rows[other])
    mixed = share * formula(given(p, labels)) + (1 - share) * formula(given(p, labels[other]))
    found = value(make(name, f"{options},mixup=2"), Held(rows, labels))
    assert found == pytest.approx(mixed.mean(), rel=1e-5)


def test_mixup_blends_by_default():
    (rows, labels), model = rigs.random_rows(), Echo()
    share, other = rigs.draws(8, 1)
    value(make("mixup"), Held(rows, labels), model=model)
    assert model.seen[0].numpy() == pytest.approx(
        share * rows + (1 - share) * rows[other], abs=1e-5
    )


def test_logit_adjustment_adds_the_smoothed_log_frequencies():
    rows, labels = rigs.random_rows()[0], np.array([0] * 6 + [1] * 2)
    method, held = make("logit-adjust"), Held(rows, labels)
    expected = rigs.entropies(rows + np.log(np.array([7, 3, 1]) / 11), labels).mean()
    assert value(method, held, method.prepare(Echo(), held, {}, at())) == pytest.approx(
        expected, rel=1e-5
    )


def test_a_one_class_client_is_not_adjusted_and_says_so():
    method, held = make("logit-adjust"), Held(np.zeros((500, 3)), [1] * 500)
    state = method.prepare(Echo(), held, {}, at())
    assert value(method, held, state) == pytest.approx(np.log(3), rel=1e-5)
    assert method.summarise(Echo(), held, state, at())[1]["fallback"]


@pytest.mark.parametrize("variant", ["code", "paper"])
@pytest.mark.parametrize(("round", "gamma"), [(1, 0.0), (11, 0.2), (60, 0.4)])
def test_fedlsr_formula(variant, round, gamma):
    (rows, labels), model = rigs.random_rows(), Echo()
    share, _ = rigs.draws(8, 1)
    found = value(make("fedlsr", f"variant={variant}"), Held(rows, labels), {}, at(round), model)
    second = model.seen[1].numpy()
    assert not np.allclose(second, rows, atol=0.01)
    squared = (share * softmax(rows) + (1 - share) * softmax(second)) ** 2
    sharp = squared / squared.sum(1, keepdims=True)
    a, b = (np.maximum(softmax(3 * z), 1e-6) for z in (rows, second))
    divergence = (a * np.log(2 * a / (a + b)) + b * np.log(2 * b / (a + b))).sum(1).mean() / 2
    p = softmax(np.concatenate([rows, second]))
    if variant == "code":
        sharp, divergence, p = softmax(sharp), divergence / 3, softmax(a)
    entropy = -(p * np.log(p)).sum(1).mean()
    expected = -np.log(given(sharp, labels)).mean() + gamma * divergence + 0.3 * entropy
    assert found == pytest.approx(expected, rel=1e-5)


def test_views_are_valid_images_with_a_draw_for_each_sample():
    torch.manual_seed(0)
    task = make("ce", shape=(8, 8, 3)).setup.task
    images = (4 * torch.rand(1, 3, 8, 8) - 2).expand(400, -1, -1, -1)
    coloured, turned = views.recoloured(images, task), views.rotated(images, task, 30)
    for view in (coloured, turned):
        assert view.abs().max() <= 2 + 1e-5
        assert len(view.flatten(1).unique(dim=0)) > 300
    assert (coloured.std(1).amax((1, 2)) < 1e-5).float().mean() == pytest.approx(0.2, abs=0.06)
    assert torch.allclose(views.rotated(images, task, 0), images, atol=1e-5)


def test_colour_jitter_of_grey_images_is_refused():
    assert "needs RGB" in make("fedlsr", "view=colour").refusal()


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("gce", "q=0", "q"),
        ("ce", "mixup=-1", "mixup"),
        ("coteaching", "forget-rate=1", "forget-rate"),
        ("fedcorr", "sorting=0.6", "add up"),
    ],
)
def test_bad_options_are_named(name, options, cause):
    with pytest.raises(InputError, match=cause):
        make(name, options)


ADVICE = {
    "filter": np.array([[0.1, 3.0], [0.1, 1.0], [0.5, 0.5]]),
    "noisy": np.array(True),
    "noise_rate": np.array(0.4),
}


@pytest.mark.parametrize("name", [name for name in METHODS if name != "sift"])
@pytest.mark.parametrize(("device", "size"), [("meta", 4), ("cpu", 1)])
def test_loss_reads_no_value_and_takes_one_sample(name, device, size):
    """Meta tensors hold no values, so whatever would make a host wait raises."""
    method, (held, _) = make(name), rigs.learnt_shard()
    model = method.build(lambda: nn.Sequential(nn.Flatten(), nn.Linear(3, 3))).to(device)
    batch = Batch(*(tensor[:size].to(device) for tensor in vars(held.whole()).values()))
    for round in (2, 100):
        moment = at(round, advice=ADVICE, global_model=model)
        state = method.prepare(Echo(), held, {}, moment)
        loss = method.loss(model, batch, {k: v.to(device) for k, v in state.items()}, moment)
        loss.backward()
        assert (loss.shape, loss.device.type) == ((), device)
        assert device == "meta" or all(p.grad.isfinite().all() for p in model.parameters())
