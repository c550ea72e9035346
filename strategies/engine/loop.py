"""The loop that all strategies share. It goes from one checkpoint to the next."""

import math
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from flwr.app import ConfigRecord
from flwr.serverapp import Grid

from fed_protocol import messages as m
from fedsift_base.errors import RunError
from noisy_learning.arrays import Arrays
from noisy_learning.methods.base import Progress
from noisy_learning.training.randomness import rng_for
from strategies.engine.base import RoundStrategy
from strategies.engine.round import Round

MAX_NAMED = 5


@dataclass(frozen=True)
class Checkpoint:
    """All that the server knows after a round. Clients keep their own state."""

    round: int
    weights: Arrays
    carried: Arrays  # the strategy's
    memory: Arrays  # the method's


@dataclass(frozen=True)
class Turnout:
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
    strategy: RoundStrategy, grid: Grid, turnout: Turnout, before: Checkpoint
) -> tuple[Checkpoint, Round]:
    method, update = strategy.method, strategy.update
    number = before.round + 1
    _check_missing(turnout, number, strategy.settings.min_clients)
    this_round = open_round(strategy, turnout, before)
    strategy.carried = {name: array.copy() for name, array in before.carried.items()}

    def ask_everyone(message_type: str, weights: Arrays) -> None:
        records = {m.ARRAYS: m.to_record(update.result(weights, strategy.carried))}
        requests = [this_round.request(c, message_type, records) for c in this_round.present]
        deque(this_round.send(grid, requests), maxlen=0)

    if strategy.stepwise and method.overrides("prepare"):
        ask_everyone(m.PREPARE, before.weights)
    strategy.begin_round(this_round)
    arrays, config = m.to_record(before.weights), ConfigRecord()
    while requests := list(strategy.configure_train(number, arrays, config, grid)):
        aggregate, _ = strategy.aggregate_train(number, this_round.send(grid, requests))
        arrays = arrays if aggregate is None else aggregate
    weights = m.from_record(arrays)
    if not strategy.stepwise:
        update.average_in(weights, strategy.carried)
    elif method.overrides("summarise"):
        ask_everyone(m.SUMMARISE, weights)

    _check_turnout(this_round, strategy.settings.min_clients)
    names = [client.name for client in this_round.present]
    summaries = {name: this_round.summaries[name] for name in names if name in this_round.summaries}
    memory = method.advise(summaries, turnout.sizes, dict(before.memory), this_round.progress)
    return Checkpoint(number, weights, strategy.carried, dict(sorted(memory.items()))), this_round


def open_round(strategy: RoundStrategy, turnout: Turnout, before: Checkpoint) -> Round:
    job, method, clients = strategy.job, strategy.method, turnout.clients
    progress = Progress(before.round + 1, job.horizon)
    absent = {client.name: why for client in clients if (why := strategy.excuse(client))}
    absent |= turnout.missing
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
    return Round(job, method, progress.round, asked, absent, before.memory)


def _check_missing(turnout: Turnout, number: int, minimum: int) -> None:
    if len(turnout.clients) < minimum:
        reasons = [f"{name} {why}" for name, why in turnout.missing.items()]
        raise RunError(
            f"{len(turnout.clients)} client(s) are there for round {number}, and --min-clients is "
            f"{minimum}: {'; '.join(reasons[:MAX_NAMED])}."
        )


def _check_turnout(this_round: Round, minimum: int) -> None:
    # A method may choose to ask fewer clients than the minimum.
    finished = len(this_round.present)
    if finished >= max(1, min(minimum, len(this_round.clients))):
        return
    names = [c.name for c in this_round.clients if c.name in this_round.absent] or this_round.absent
    reasons = "; ".join(f"{name} {this_round.absent[name]}" for name in list(names)[:MAX_NAMED])
    hint = " If training diverged, lower --lr." if "NaN" in reasons else ""
    raise RunError(
        f"{finished} client(s) finished round {this_round.progress.round}, and --min-clients is "
        f"{minimum}: {reasons}.{hint}"
    )
