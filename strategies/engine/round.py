"""One round's traffic and its books: who took part, who did not, and what it cost."""

import logging
from collections.abc import Iterator, Mapping, Sequence

from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.transport.exchange import exchange
from fedsift_base.errors import RunError
from noisy_learning.arrays import Arrays
from noisy_learning.methods.base import Method, Progress
from strategies.engine.screening import fault_in

log = logging.getLogger("fedsift")


class Round:
    def __init__(
        self,
        job: Job,
        method: Method | None,  # None if no advice goes with the requests
        number: int,
        clients: Sequence[m.Client],
        absent: dict[str, str],
        memory: Arrays,
    ) -> None:
        self.progress = Progress(number, job.horizon)
        self.clients = list(clients)  # those who were asked, in client order
        self.absent = absent  # name to reason
        self.lost: list[str] = []  # the absent who were asked
        self.memory = memory  # the method's, at the server
        self.summaries: dict[str, Arrays] = {}
        self.samples = 0
        self.bytes = 0
        self._loss_sum = 0.0
        self._timeout = job.settings.timeout
        self._epochs = job.settings.local_epochs
        self._job = job.model_dump_json()
        self._by_node = {client.node_id: client for client in clients}
        advice = {c.node_id: method.advice(c.name, memory) for c in clients} if method else {}
        self._advice = {node: m.to_notes(arrays) for node, arrays in advice.items() if arrays}

    @property
    def present(self) -> list[m.Client]:
        return [client for client in self.clients if client.name not in self.absent]

    @property
    def train_loss(self) -> float:
        return self._loss_sum / max(self.samples, 1)

    def request(
        self,
        client: m.Client,
        message_type: str,
        records: Mapping[str, ArrayRecord],
        config: Mapping[str, int | float] | None = None,
    ) -> Message:
        values = ConfigRecord({m.JOB: self._job, m.ROUND: self.progress.round, **(config or {})})
        content = RecordDict({**records, m.CONFIG: values})
        if client.node_id in self._advice:
            content[m.NOTES] = self._advice[client.node_id]
        return Message(content, client.node_id, message_type, group_id=str(self.progress.round))

    def sender(self, reply: Message) -> m.Client:
        return self._by_node[reply.metadata.src_node_id]

    def count(self, samples: int, loss: float) -> None:
        """Record chunks that went into the model. Local epochs are counted as they arrive."""
        self.samples += samples
        self._loss_sum += samples * loss

    def send(self, grid: Grid, requests: Sequence[Message]) -> Iterator[Message]:
        """Yield the sound replies in order. A client without one is absent from then on."""
        for request, reply in exchange(grid, requests, self._timeout):
            client = self._by_node[request.metadata.dst_node_id]
            name = client.name
            self.bytes += m.payload_bytes(request)
            if reply is None:
                self._lose(name, f"sent no reply within {self._timeout:g} s")
            elif (
                reply.has_error() and client.facts.deployed
            ):  # one site must not end everyone's run
                self._lose(name, m.absence_reason(reply))
            elif reply.has_error():
                raise client_failure(name, reply)
            elif fault := fault_in(request, reply):
                self._lose(name, fault)
            else:
                self.bytes += m.payload_bytes(reply)
                if summary := m.read_notes(reply):
                    self.summaries[name] = summary
                if request.metadata.message_type == m.TRAIN:
                    self.count(client.size * self._epochs, m.read_values(reply, m.METRICS)[m.LOSS])
                yield reply

    def _lose(self, name: str, reason: str) -> None:
        self.absent[name] = reason
        self.lost.append(name)
        log.warning("%s is left out of round %d: %s.", name, self.progress.round, reason)


def client_failure(name: str, reply: Message) -> RunError:
    """Name the cause in one line. The client's whole traceback goes to the debug log."""
    reason = reply.error.reason or "no reason given"
    log.debug("%s failed:\n%s", name, reason)
    if "ClientAppException" in reason:  # the simulation's wrapper, which hides the error's type
        reason = reason.rsplit("The above exception was the direct cause", 1)[0]
    lines = [line for line in reason.splitlines() if line.strip()]
    frames = [index for index, line in enumerate(lines) if line.startswith("  ")]
    places = [line.strip() for line in lines if line.startswith('  File "')]
    cause = " ".join(lines[frames[-1] + 1 :]) if frames else reason
    return RunError(f"{name} failed: {cause}" + (f" ({places[-1]})" if places else ""))
