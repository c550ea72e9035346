"""The loop that all strategies share. It goes from one checkpoint to the next."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.operations import Model, Prepare, Summarise
from fedsift_base.errors import RunError
from noisy_learning.arrays import Arrays, copy_of
from noisy_learning.methods.base import Progress
from noisy_learning.training.randomness import rng_for
from strategies.engine.base import RoundStrategy
from strategies.engine.round import GROUP, Checkpoint, Round

MAX_NAMED = 5


@dataclass(frozen=True)
class Availability:
    """Who is there as a round begins."""

    clients: Sequence[m.Client]  # in client order
    sizes: Mapping[str, int]  # of all that the run has met, there or not
    missing: Mapping[str, str] = field(default_factory=dict)  # name to reason


def first_checkpoint(strategy: RoundStrategy, weights: Arrays) -> Checkpoint:
    carried = strategy.update.fresh(weights, with_optimizer=strategy.stepwise)
    return Checkpoint(0, weights, carried, {})


def clients_a_round(clients: int, fraction: float) -> int:
    return max(1, math.floor(round(fraction * clients, 9)))  # 0.29 * 100 is just under 29


def play_round(
    strategy: RoundStrategy, grid: Grid, available: Availability, before: Checkpoint
) -> tuple[Checkpoint, Round]:
    method, update = strategy.method, strategy.update
    number = before.round + 1
    _check_missing(available, number, strategy.settings.min_clients)
    this_round = open_round(strategy, grid, available, before)
    if strategy.stepwise and method.overrides("prepare"):
        this_round.ask(Prepare(), Model(update.result(before.weights, strategy.carried)))
    strategy.begin_round(this_round)
    weights = strategy.train_round(before.weights)
    weights = _laid_out_like(before.weights, weights, strategy.settings.strategy)
    if not strategy.stepwise:
        update.average_in(weights, strategy.carried)
    elif method.overrides("summarise"):
        this_round.total(Summarise(), Model(update.result(weights, strategy.carried)))

    _check_finished(this_round, strategy.settings.min_clients)
    names, sizes = [client.name for client in this_round.present], available.sizes
    if strategy.settings.secure_aggregation:
        names, sizes = [GROUP], {GROUP: sum(sizes.values())}
    summaries = {name: this_round.summaries[name] for name in names if name in this_round.summaries}
    memory = method.advise(summaries, sizes, dict(before.memory), this_round.progress)
    memory = dict(sorted(memory.items()))
    kept = this_round.saved, this_round.replicas.stored()
    return Checkpoint(number, weights, strategy.carried, memory, *kept), this_round


def open_round(
    strategy: RoundStrategy, grid: Grid, available: Availability, before: Checkpoint
) -> Round:
    job, method, clients = strategy.job, strategy.method, available.clients
    progress = Progress(before.round + 1, job.horizon)
    strategy.carried = copy_of(before.carried)
    absent = {client.name: why for client in clients if (why := strategy.why_excluded(client))}
    absent |= available.missing
    able = [client.name for client in clients if client.name not in absent]
    chosen = set(method.select(able, before.memory, progress))
    absent |= {
        name: f"not selected by {job.settings.method}" for name in able if name not in chosen
    }

    candidates = [client for client in clients if client.name not in absent]
    order = rng_for(job.settings.seed, progress.round, "sample").permutation(len(candidates))
    passed_over = sorted(order[clients_a_round(len(candidates), job.settings.fraction) :])
    absent |= {candidates[index].name: "not sampled" for index in passed_over}
    asked = [client for client in candidates if client.name not in absent]
    return Round(job, method, grid, before, asked, absent, available.sizes, strategy.protection)


def _laid_out_like(like: Arrays, weights: Arrays, strategy: str) -> Arrays:
    shapes = {name: array.shape for name, array in like.items()}
    if not isinstance(weights, dict) or {name: a.shape for name, a in weights.items()} != shapes:
        raise RunError(f"The strategy '{strategy}' must return arrays of the shapes {shapes}.")
    return {name: weights[name].astype(array.dtype, copy=False) for name, array in like.items()}


def _check_missing(available: Availability, number: int, minimum: int) -> None:
    if len(available.clients) < minimum:
        reasons = [f"{name} {why}" for name, why in available.missing.items()]
        raise RunError(
            f"{len(available.clients)} client(s) are there for round {number}, and "
            f"--min-clients is {minimum}: {'; '.join(reasons[:MAX_NAMED])}."
        )


def _check_finished(this_round: Round, minimum: int) -> None:
    # A method may choose to ask fewer clients than the minimum.
    finished = len(this_round.present)
    if finished >= max(1, min(minimum, len(this_round.clients))):
        return
    names = [c.name for c in this_round.clients if c.name in this_round.absent] or this_round.absent
    reasons = "; ".join(f"{name} {this_round.absent[name]}" for name in list(names)[:MAX_NAMED])
    hint = " If training diverged, lower --lr." if this_round.diverged else ""
    raise RunError(
        f"{finished} client(s) finished round {this_round.progress.round}, and --min-clients is "
        f"{minimum}: {reasons}.{hint}"
    )
