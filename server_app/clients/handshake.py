"""Finding the clients, and checking that they agree with the run before it trains."""

import re
import time
from abc import ABC, abstractmethod
from collections.abc import Collection

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.transport.exchange import exchange
from fedsift_base.errors import InputError, RunError, raise_all
from noisy_data.schema.agreement import differences
from noisy_learning.arrays import Arrays
from strategies.engine.loop import Turnout
from strategies.engine.round import client_failure

POLL_SECONDS = 0.05


class Roll(ABC):
    """The list of a run's clients."""

    @abstractmethod
    def call(self, job: Job, committed: int, doubtful: Collection[str] = ()) -> Turnout:
        """Say who is there after round `committed`, in which the `doubtful` were lost."""

    @abstractmethod
    def leave(self, job: Job, committed: int, weights: Arrays) -> None:
        """End the run, whose final model is `weights`."""


class SceneRoll(Roll):
    """All of a scene's clients are there from start to end."""

    def __init__(self, grid: Grid, count: int) -> None:
        self._grid, self._count = grid, count
        self._turnout: Turnout | None = None

    def call(self, job: Job, committed: int, doubtful: Collection[str] = ()) -> Turnout:
        if self._turnout is None:
            clients = meet_clients(self._grid, job, self._count, committed)
            self._turnout = Turnout(clients, {client.name: client.size for client in clients})
        return self._turnout

    def leave(self, job: Job, committed: int, weights: Arrays) -> None:
        """The server's run folder is the clients' too."""


def wait_for_nodes(grid: Grid, count: int, timeout: float) -> list[int]:
    deadline = time.monotonic() + timeout
    while len(nodes := sorted(grid.get_node_ids())) < count:
        if time.monotonic() > deadline:
            raise RunError(f"Only {len(nodes)} of {count} nodes connected within {timeout:g} s.")
        time.sleep(POLL_SECONDS)
    return nodes


def ask_a_node(grid: Grid, timeout: float) -> m.NodeFacts:
    """Learn whether this is a simulation, and of how many nodes. The grid does not say."""
    request = Message(RecordDict(), wait_for_nodes(grid, 1, timeout)[0], m.NODE)
    (facts,) = _facts(grid, [request], timeout)
    return m.NodeFacts.model_validate_json(facts)


def meet_clients(grid: Grid, job: Job, expected: int, committed_round: int) -> list[m.Client]:
    """Return the clients in client order, which is that of their names."""
    timeout = job.settings.timeout
    nodes = wait_for_nodes(grid, expected, timeout)
    if len(nodes) != expected:
        raise wrong_node_count(expected, len(nodes))
    config = ConfigRecord({m.JOB: job.model_dump_json(), m.ROUND: committed_round})
    requests = [Message(RecordDict({m.CONFIG: config}), node, m.DESCRIBE) for node in nodes]
    clients = [
        m.Client(node, m.ClientFacts.model_validate_json(facts))
        for node, facts in zip(nodes, _facts(grid, requests, timeout), strict=True)
    ]
    clients.sort(key=lambda client: natural(client.name))
    raise_all(_disagreements(job, clients))
    return clients


def wrong_node_count(clients: int, nodes: int) -> InputError:
    return InputError(
        f"The scene has {clients} clients, but there are {nodes} nodes. Build it with --clients "
        f'{nodes} or, in simulation, pass --federation-config "num-supernodes={clients}".'
    )


def _facts(grid: Grid, requests: list[Message], timeout: float) -> list[str]:
    facts = []
    for request, reply in exchange(grid, requests, timeout):
        node = f"Node {request.metadata.dst_node_id}"
        if reply is None:
            raise RunError(f"{node} did not answer within {timeout:g} s.")
        if reply.has_error():
            raise client_failure(node, reply)
        facts.append(m.read_facts(reply))
    return facts


def natural(name: str) -> list[str | int]:
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"(\d+)", name))]


def _disagreements(job: Job, clients: list[m.Client]) -> list[str]:
    problems, seen = [], set()
    for client in clients:
        if client.name in seen:
            problems.append(f"Two nodes hold a shard named {client.name}.")
        seen.add(client.name)
        if problem := disagreement(job, client.facts):
            problems.append(f"{client.name} {problem}.")
    return problems


def disagreement(job: Job, facts: m.ClientFacts) -> str | None:
    return ", and ".join(differences(facts.task, job.task)) or None
