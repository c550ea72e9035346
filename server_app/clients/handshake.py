"""Finding the clients, and checking that they agree with the run before it trains."""

import shutil
import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator
from pathlib import Path

import safetensors.torch
from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from natsort import natsorted

from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.run_format import CLIENT_STATES, MASKING, Calibration
from fed_protocol.transport.exchange import exchange
from fedsift_base.errors import InputError, RunError, raise_all
from noisy_data.schema.agreement import differences
from server_app.runner.preflight import Plan
from strategies.engine.base import FinalModel
from strategies.engine.exchanges import Checkpoint, client_failure
from strategies.engine.loop import Availability

POLL_SECONDS = 0.05


class ClientManager(ABC):
    """Keeps track of a run's clients."""

    @abstractmethod
    def available(self, plan: Plan, last: Checkpoint, lost: Collection[str] = ()) -> Availability:
        """Say who is there after the round `last`, in which the `lost` dropped out."""

    def regathered(self, plan: Plan, last: Checkpoint) -> Availability | None:
        """Wait for those who dropped out of a round, if they can return to play it again."""
        return None

    @abstractmethod
    def finish(
        self, plan: Plan, last: Checkpoint, model: FinalModel, calibration: Calibration
    ) -> None:
        """End the run."""


class SceneClients(ClientManager):
    """All of a scene's clients are there from start to end."""

    def __init__(self, grid: Grid) -> None:
        self._grid = grid
        self._met: Availability | None = None

    def available(self, plan: Plan, last: Checkpoint, lost: Collection[str] = ()) -> Availability:
        if self._met is None:
            clients = meet_clients(self._grid, plan, last)
            self._met = Availability(clients, {client.name: client.size for client in clients})
        return self._met

    def finish(
        self, plan: Plan, last: Checkpoint, model: FinalModel, calibration: Calibration
    ) -> None:
        """The server's run folder is the clients' too."""
        for keys in Path(plan.job.settings.out, CLIENT_STATES).glob(f"*/*/{MASKING}"):
            shutil.rmtree(keys, ignore_errors=True)


def with_job(job: Job, committed: int, **records: ArrayRecord | ConfigRecord) -> RecordDict:
    config = ConfigRecord({m.JOB: job.model_dump_json(), m.ROUND: committed})
    return RecordDict({**records, m.CONFIG: config})


def send_frozen(grid: Grid, plan: Plan, client: m.Client) -> None:
    """Send the weights that never change, if it lacks them. If that fails, it refuses to train."""
    if client.facts.lacks_frozen:
        file = ConfigRecord({m.ARRAYS: safetensors.torch.save(plan.network.frozen())})
        request = Message(with_job(plan.job, 0, arrays=file), client.node_id, m.FROZEN)
        list(exchange(grid, [request], plan.job.settings.timeout))


def wait_for_nodes(grid: Grid, count: int, timeout: float) -> list[int]:
    deadline = time.monotonic() + timeout
    while len(nodes := sorted(grid.get_node_ids())) < count:
        if time.monotonic() > deadline:
            raise RunError(f"Only {len(nodes)} of {count} nodes connected within {timeout:g} s.")
        time.sleep(POLL_SECONDS)
    return nodes


def ask_a_node(grid: Grid, timeout: float) -> m.NodeFacts:
    """Learn whether this is a simulation, and of how many nodes. The grid does not say."""
    probe = RecordDict({m.CONFIG: ConfigRecord({m.PROBE: True})})
    request = Message(probe, wait_for_nodes(grid, 1, timeout)[0], m.NODE)
    (facts,) = _facts(grid, [request], timeout)
    return m.NodeFacts.model_validate_json(facts)


def meet_clients(grid: Grid, plan: Plan, last: Checkpoint) -> list[m.Client]:
    """Return the clients in client order, which is that of their names."""
    expected, timeout = plan.federation.clients, plan.job.settings.timeout
    nodes = wait_for_nodes(grid, expected, timeout)
    if len(nodes) != expected:
        raise wrong_node_count(expected, len(nodes))
    requests = [Message(with_job(plan.job, last.round), node, m.DESCRIBE) for node in nodes]
    facts = list(map(m.ClientFacts.model_validate_json, _facts(grid, requests, timeout)))
    if sizes := plan.federation.sizes:
        facts = [f if f.deployed else f.model_copy(update={"size": sizes[f.name]}) for f in facts]
    clients = natsorted(map(m.Client, nodes, facts), key=lambda client: client.name)
    raise_all(_disagreements(plan.job, last, clients))
    for client in clients:
        send_frozen(grid, plan, client)
    return clients


def wrong_node_count(clients: int, nodes: int) -> InputError:
    return InputError(
        f"The scene has {clients} clients, but there are {nodes} nodes. Build it with --clients "
        f'{nodes} or, in simulation, pass --federation-config "num-supernodes={clients}".'
    )


def _facts(grid: Grid, requests: list[Message], timeout: float) -> Iterator[str]:
    for request, reply in exchange(grid, requests, timeout):
        node = f"Node {request.metadata.dst_node_id}"
        if reply is None:
            raise RunError(f"{node} did not answer within {timeout:g} s.")
        if reply.has_error():
            raise client_failure(node, reply)
        yield m.read_facts(reply)


def _disagreements(job: Job, last: Checkpoint, clients: list[m.Client]) -> Iterator[str]:
    seen = set()
    for client in clients:
        if client.name in seen:
            yield f"Two nodes hold a shard named {client.name}."
        seen.add(client.name)
        if problem := disagreement(job, last, client.facts):
            yield f"{client.name} {problem}."


def disagreement(job: Job, last: Checkpoint, facts: m.ClientFacts) -> str | None:
    for store, number in (last.saved or {}).get(facts.name, {}).items():
        if facts.saved.get(store, 0) < number:
            folder = "its state folder" if facts.deployed else Path(job.settings.out, CLIENT_STATES)
            return (
                f"lacks the {store}'s state of round {number}, and would train to other weights "
                f"without it. Restore {folder} from a copy, or start a new run"
            )
    return ", and ".join(differences(facts.task, job.task)) or None
