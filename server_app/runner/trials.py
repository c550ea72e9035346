"""Running a user's model and method once before the run, to name their faults at the start."""

from contextlib import suppress
from copy import deepcopy
from functools import partial

import torch

from fed_protocol import messages as m
from fed_protocol.job import Job
from fedsift_base.errors import InputError
from noisy_data.storage.shard import Shard
from noisy_learning.data.samples import Samples
from noisy_learning.methods.base import Progress
from noisy_learning.models.blueprint import Blueprint
from noisy_learning.training.learner import Learner, Visit
from noisy_learning.training.network import Network
from noisy_learning.training.randomness import seeded_torch
from strategies.engine.screening import summary_limit


def try_model(blueprint: Blueprint, network: Network) -> None:
    inputs = torch.zeros(2, *blueprint.shape, device=network.device)
    try:
        with torch.no_grad(), seeded_torch(0, network.device):
            channels_last = inputs.contiguous(memory_format=torch.channels_last)
            shape = tuple(network.module.eval()(channels_last).shape)
    except Exception as error:  # a user's model may raise anything
        raise InputError(
            f"The model '{blueprint.name}' fails on inputs of shape {blueprint.shape}, channels "
            f"last in memory: {type(error).__name__}: {error}"
        ) from error
    if shape != (2, blueprint.classes):
        raise InputError(
            f"For 2 samples the model '{blueprint.name}' gives the shape {shape}, "
            f"not (2, {blueprint.classes})."
        )


def changes_frozen(blueprint: Blueprint, network: Network) -> bool:
    """Whether training's forward pass moves a frozen parameter, which must then travel."""
    if not (before := network.frozen()):
        return False
    with suppress(Exception), torch.no_grad(), seeded_torch(0, network.device):
        module = deepcopy(network.module).train()
        module(torch.randn(2, *blueprint.shape, device=network.device))
        after = module.state_dict()
        return not all(torch.equal(after[name].cpu(), each) for name, each in before.items())
    return True


def try_summary(job: Job, network: Network, shard: Shard) -> None:
    """Refuse a method whose summary of `shard`, in the first round or the last, is too large."""
    method, seed, size = job.method(), job.settings.seed, 0
    if not method.overrides("summarise"):
        return
    samples = Samples(shard, job.task, job.augmentation(), network.device)
    make_network = partial(job.blueprint().network, method, seed, network.device)
    learner = Learner(method, make_network, job.update().optimizer, seed)
    for number in {1, job.horizon}:
        visit = Visit("", samples, network.weights(), {}, {}, Progress(number, job.horizon))
        with suppress(Exception):  # it may need state or advice from earlier rounds
            visit.state.update(learner.prepare(visit))
            size = max(size, m.encoded_bytes(learner.summarise(visit)[1]))
    # A step strategy asks for it alone, so it may also take the model's place in the reply.
    limit = summary_limit(method.summary_spec()) + job.stepwise * m.encoded_bytes(visit.weights)
    if size > limit:
        raise InputError(
            f"The summary of {job.settings.method} takes {size / 2**20:.1f} MiB, and the limit is "
            f"{limit / 2**20:.0f} MiB. Declare its arrays in the method's summary_spec()."
        )
