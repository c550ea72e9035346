"""DP-SGD, from Abadi et al., "Deep Learning with Differential Privacy".

The method's loss and the model see one sample at a time, so no sample can reach another's
gradient, whatever they compute. `torch.func` vectorises that. Opacus's layer hooks would trust the
loss not to mix samples, and they miss weights that are used outside their layer, as in `cnn`.
"""

import secrets
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.func import functional_call, grad, vmap
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase

from noisy_learning.arrays import PARAMETERS, Arrays
from noisy_learning.data.samples import Batch, Samples
from noisy_learning.methods.base import Method, Moment
from noisy_learning.methods.coteaching import CoTeaching
from noisy_learning.privacy.accounting import Release
from noisy_learning.privacy.noise import gaussian, poisson_sample
from noisy_learning.training.learner import GradientHook, Learner, Visit
from noisy_learning.training.network import Network
from noisy_learning.training.randomness import seeded_torch

# Gradients are clipped to length 1, less a little for the rounding of their norm.
CLIP = 1 - 1e-4
HELD_NUMBERS = {"cpu": 2**23, "cuda": 2**28}  # of the gradients that are computed at once
MOST_AT_ONCE = 128  # samples, which bounds the activations
HOOKS_ON_A_SHARD = ("prepare", "summarise", "weigh")

Tensors = dict[str, Tensor]


def refusal(method: Method, network: Network) -> str | None:
    """Return the reason why DP-SGD cannot train `network` with `method`, if there is one."""
    instead = "With --epsilon, use --method ce, gce, sce or mae."
    if any(map(method.overrides, HOOKS_ON_A_SHARD)):
        return f"This method treats each sample by what it learns from the whole shard. {instead}"
    if method.overrides("adjust_gradient") or method.overrides("adjust_update"):
        return f"This method changes each step, which DP-SGD would leave undone. {instead}"
    if isinstance(method, CoTeaching):
        return f"Co-teaching keeps or drops a sample by the others in its batch. {instead}"
    if getattr(method.options, "mixup", 0):
        return f"Mixup blends each sample with another. {instead} Leave out the option mixup."
    for name, layer in network.module.named_modules():
        if isinstance(layer, _BatchNorm) and not getattr(layer, "frozen", False):
            return (
                f"The BatchNorm layer '{name}' mixes the samples of a batch. With --epsilon, pass "
                "--norm group, or --norm frozen for a pretrained model."
            )
        is_tracking = isinstance(layer, _NormBase) and layer.track_running_stats
        if is_tracking and not isinstance(layer, _BatchNorm):
            return (
                f"The layer '{name}' keeps running statistics of the data. With --epsilon, build "
                "it with track_running_stats=False."
            )
    return None


def clipped_sum(
    network: Network, method: Method, samples: Samples, indices: Tensor, moment: Moment
) -> Tensor:
    """The flat sum of the gradients at `indices`, each clipped to length 1.

    A gradient that is not finite counts as zero. The model's buffers stay as they are.
    """
    loss = _SampleLoss(network.module, method, moment)
    total = {name: torch.zeros_like(each) for name, each in loss.trained.items()}
    fitting = HELD_NUMBERS.get(network.device.type, 1) // len(network.parameters)
    size = max(1, min(fitting, MOST_AT_ONCE))
    for start in range(0, len(indices), size):
        gradients = loss.gradients(*_inputs_and_labels(samples, indices[start : start + size]))
        norms = torch.stack([_norms(each) for each in gradients.values()]).norm(dim=0)
        if not (is_finite := norms.isfinite()).all():
            gradients = {name: each[is_finite] for name, each in gradients.items()}
        factors = CLIP / norms[is_finite].clamp_min(CLIP)
        for name, each in gradients.items():
            total[name] += torch.tensordot(factors, each, dims=1)
    for name, parameter in loss.trained.items():
        parameter.grad = total[name]
    network.collect_gradient()
    return network.gradient.clone()


def sampled_sum(learner: Learner, visit: Visit, rate: float) -> Arrays:
    """`clipped_sum` over a secret Poisson sample, at the visit's weights. It has no noise yet."""
    learner.load(visit)
    return {PARAMETERS: _sampled_sum(learner, visit, rate).cpu().numpy()}


def train_privately(
    learner: Learner,
    visit: Visit,
    release: Release,
    expected_batch: float,
    hook: GradientHook | None = None,
) -> Arrays:
    """Take `release.steps` noised steps with a fresh optimiser, and return the weights.

    `expected_batch` divides each sum. It must not follow from the shard's true size.
    """
    network, optimizer, progress = learner.load(visit), learner.optimizer, visit.progress
    parameters = network.parameters
    state = optimizer.fresh_state(parameters)
    for step in range(release.steps):
        exact = _sampled_sum(learner, visit, release.sample_rate)
        noised = exact.cpu().numpy() + gaussian(len(exact), release.noise_multiplier)
        gradient = torch.from_numpy(noised / expected_batch).to(parameters)
        if hook:
            hook(parameters, gradient)
        done = progress.round - 1 + step / release.steps
        optimizer.step(parameters, gradient, state, done / progress.rounds)
    return visit.weights | {PARAMETERS: network.weights()[PARAMETERS]}


def _sampled_sum(learner: Learner, visit: Visit, rate: float) -> Tensor:
    network, samples = learner.network, visit.samples
    indices = torch.from_numpy(poisson_sample(len(samples), rate)).to(network.device)
    moment = replace(learner.moment(visit, 0), seed=secrets.randbits(63))
    return clipped_sum(network, learner.method, samples, indices, moment)


def _inputs_and_labels(samples: Samples, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Each sample is augmented from a secret seed of its own.

    Draws from one stream would go by position, so adding a sample would change all later ones.
    """
    if not samples.is_augmented:
        return samples.batch(indices).inputs, samples.labels[indices]
    inputs = []
    for index in indices.split(1):
        with seeded_torch(secrets.randbits(63), samples.device):
            inputs.append(samples.batch(index).inputs)
    return torch.cat(inputs), samples.labels[indices]


def _norms(gradients: Tensor) -> Tensor:
    return torch.linalg.vector_norm(gradients.reshape(len(gradients), -1), dim=1)  # type: ignore[no-any-return]


class _SampleLoss(nn.Module):
    """The method's loss on a batch of one.

    Every sample meets the same random draws, such as dropout's, and the same buffers, and is not
    told its position. So its gradient is the same whichever other samples there are.
    """

    def __init__(self, model: nn.Module, method: Method, moment: Moment) -> None:
        super().__init__()
        self.model, self._method, self._moment = model, method, moment
        self.trained = {name: p for name, p in self.named_parameters() if p.requires_grad}
        self._vectorises = True

    def forward(self, inputs: Tensor, label: Tensor) -> Tensor:
        batch = Batch(inputs[None], label[None], torch.zeros_like(label)[None])
        moment = replace(self._moment)  # with a fresh `rng`
        return self._method.loss(self.model, batch, {}, moment).reshape(())

    def gradients(self, inputs: Tensor, labels: Tensor) -> Tensors:
        """By parameter, with the samples along the first axis."""
        if self._vectorises and len(labels) > 1:
            values = {name: each.detach() for name, each in self.trained.items()}
            of_each: Callable[..., Tensors] = vmap(grad(self._at), (None, 0, 0), randomness="same")
            try:
                with seeded_torch(self._moment.seed, labels.device):
                    return of_each(values, inputs, labels)
            except RuntimeError:  # it branches on a value, say, or has a recurrent layer
                self._vectorises = False
        rows = [self._gradient(*sample) for sample in zip(inputs, labels, strict=True)]
        return dict(zip(self.trained, map(torch.stack, zip(*rows, strict=True)), strict=True))

    def _gradient(self, inputs: Tensor, label: Tensor) -> tuple[Tensor, ...]:
        with seeded_torch(self._moment.seed, label.device):
            loss = self._at({}, inputs, label)
        parameters = list(self.trained.values())
        if not loss.requires_grad:
            return tuple(map(torch.zeros_like, parameters))
        return torch.autograd.grad(loss, parameters, materialize_grads=True)

    def _at(self, values: Tensors, inputs: Tensor, label: Tensor) -> Tensor:
        buffers = {name: each.clone() for name, each in self.named_buffers()}
        loss: Tensor = functional_call(self, values | buffers, (inputs, label))
        return loss
