import numpy as np
import pytest
import torch
from scipy import stats
from torch import nn

from noisy_learning.methods.helpers import mixtures
from noisy_learning.methods.helpers.mixtures import TwoPeaks, fit_two_peaks
from tests.noisy_learning.methods import rigs
from tests.noisy_learning.methods.rigs import Echo, Held, at, make, softmax, value

ROWS, LABELS = rigs.random_rows()
STATE = {"table": torch.linspace(0.01, 0.99, 100), "bounds": torch.tensor([0.0, 4.0])}
DOUBTS = STATE["table"].numpy()[np.minimum(25 * rigs.entropies(ROWS, LABELS), 99).astype(int), None]


def corrected(mixed, own, share, other):
    targets = (1 - DOUBTS) * np.eye(3)[LABELS] + DOUBTS * own
    blended = share * targets + (1 - share) * targets[other]
    return -(blended * np.log(softmax(mixed))).sum(1).mean() + rigs.imbalance(softmax(mixed))


def uncorrected(mixed, share, other):
    own, theirs = rigs.entropies(mixed, LABELS), rigs.entropies(mixed, LABELS[other])
    return (share * own + (1 - share) * theirs).mean()


def found(name, done):
    return value(make(name), Held(ROWS, LABELS), STATE, at(done + 1, 500))


@pytest.mark.parametrize(
    ("name", "own"), [("m-dyr-h", np.eye(3)[ROWS.argmax(1)]), ("m-dyr-s", softmax(ROWS))]
)
def test_mixup_gives_way_to_corrected_labels_at_175_of_500(name, own):
    share, other = rigs.draws(8, 32)
    mixed = share * ROWS + (1 - share) * ROWS[other]
    assert found(name, 174) == pytest.approx(uncorrected(mixed, share, other), rel=1e-5)
    rigs.draws(8, 32)
    assert found(name, 175) == pytest.approx(corrected(mixed, own, share, other), rel=1e-5)


@pytest.mark.parametrize(
    ("done", "temperature"),
    [(175, None), (182, None), (183, 1), (257, 1 - 0.999 * 74 / 149), (332, 0.001), (600, 0.001)],
)
def test_dynamic_mixing_and_cooling(done, temperature):
    share, other = rigs.draws(8, 32)
    trust = 1 - DOUBTS
    mixed = (trust * ROWS + trust[other] * ROWS[other]) / (trust + trust[other])
    expected = uncorrected(mixed, share, other)
    if temperature:
        own = softmax((ROWS - ROWS.max(1, keepdims=True)) / temperature)
        expected = corrected(mixed, own, 0.5, other)
    assert found("dm-dyr-sh", done) == pytest.approx(expected, rel=1e-5)


def test_batch_norm_sees_the_unmixed_batch_too():
    model = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(3))
    value(make("m-dyr-h"), Held(ROWS, LABELS), STATE, model=model)
    assert (int(model[1].num_batches_tracked), model.training) == (2, True)


def test_the_table_matches_an_independent_em():
    rng = np.random.default_rng(0)
    losses = np.concatenate([rng.gamma(4, 0.2, 600), rng.normal(2.8, 0.5, 400)])
    p5, p95 = np.percentile(losses, [5, 95])
    x = (losses[(losses >= p5) & (losses <= p95)] - p5 - 1e-5) / (p95 - p5)
    parts = [(0.5, 1, 2), (0.5, 2, 1)]

    def posterior(points):
        heights = np.maximum([w * stats.beta.pdf(points, a, b) for w, a, b in parts], 1e-12)
        return heights / heights.sum(0)

    for _ in range(10):
        for index, shares in enumerate(posterior(x)):
            mean = np.average(x, weights=shares)
            a = mean * (mean * (1 - mean) / np.average((x - mean) ** 2, weights=shares) - 1)
            parts[index] = shares.mean(), a, a * (1 - mean) / mean
    table = np.maximum.accumulate(posterior(np.linspace(1e-12, 1 - 1e-12, 100))[1])
    assert mixtures.fit_noise_table(torch.tensor(losses))["table"].numpy() == pytest.approx(
        table, abs=2e-3
    )


def test_the_lowest_losses_are_never_doubted_most():
    rng = np.random.default_rng(0)
    losses = np.concatenate([rng.normal(1, 0.05, 700), 4 * rng.beta(0.6, 0.4, 300)])
    assert mixtures.fit_noise_table(torch.tensor(losses))["table"][0] < 0.5


def test_the_mixture_doubts_the_wrong_labels():
    method, (held, truth) = make("m-dyr-h"), rigs.learnt_shard()
    state = method.prepare(Echo(), held, {}, at())
    losses = nn.functional.cross_entropy(held.logits(Echo()), held.labels, reduction="none")
    assert torch.equal(mixtures.noise_probabilities(losses, state) > 0.5, held.labels != truth)
    assert method.summarise(Echo(), held, state, at())[1]["noise_rate"] == pytest.approx(
        0.3, abs=0.02
    )


@pytest.mark.parametrize(
    "losses",
    [np.ones(200), np.random.default_rng(0).normal(2, 0.2, 500), np.array([0.1, 0.2, 5.0])],
    ids=["equal", "one peak", "3 samples"],
)
@pytest.mark.parametrize("name", ["m-dyr-h", "coteaching", "feddiv", "fedcorr"])
def test_a_hopeless_mixture_is_a_reported_fallback(name, losses):
    rest = (1 - np.exp(-losses)) / 2
    held = Held(np.log(np.stack([np.exp(-losses), rest, rest], 1)), [0] * len(losses))
    method, moment = make(name, "sorting=1,clean-only=0" if name == "fedcorr" else ""), at()
    state = method.prepare(Echo(), held, {}, moment)
    summary = method.summarise(Echo(), held, state, moment)[1]
    assert summary["fallback"]
    assert all(np.isfinite(array).all() for array in summary.values())
    assert np.isfinite(value(method, held, state, model=method.build(Echo)))


def test_peaks_are_sorted_and_split_at_one_point():
    losses = torch.tensor([0.1, 0.2, 0.3] * 20 + [2.0, 4.0, 6.0] * 10)
    peaks = fit_two_peaks(losses, TwoPeaks(np.array([4.0, 0.2]), np.ones(2), np.ones(2) / 2))
    assert peaks.means == pytest.approx([0.2, 4], abs=0.05)
    narrow = TwoPeaks(np.array([1.0, 3.0]), np.array([0.01, 2.0]), np.array([0.5, 0.5]))
    assert narrow.is_high(torch.tensor([0.0, 1.0, 2.0, 50.0])).tolist() == [0, 0, 1, 1]
