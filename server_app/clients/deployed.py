"""Who is there in a deployment, where clients come and go between rounds."""

import time
from collections.abc import Collection, Iterator, Mapping

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid
from natsort import natsorted
from pydantic import ValidationError

from fed_protocol import messages as m
from fed_protocol.run_format import Calibration
from fed_protocol.settings import Settings
from fed_protocol.transport.exchange import exchange
from fed_protocol.transport.stream.grid import StreamGrid
from fedsift_base.errors import InputError
from fedsift_base.events import log
from server_app.clients.handshake import ClientManager, disagreement, send_frozen, with_job
from server_app.clients.site import Site
from server_app.runner.preflight import Plan
from strategies.engine.base import FinalModel
from strategies.engine.loop import Availability
from strategies.engine.round import Checkpoint

JOIN_SECONDS = 120.0
LOOK_SECONDS = 0.2


class DeployedClients(ClientManager):
    def __init__(self, grid: Grid, site: Site | None, sizes: Mapping[str, int]) -> None:
        self._sizes = dict(sizes)  # a method may remember a client that is not there now
        self._grid = grid
        self._site = site
        self._known: dict[str, m.Client] = {}
        self._ready: set[int] = set()  # nodes that have accepted the job
        self._declined: dict[str, str] = {}

    def survey(self, settings: Settings, privacy: m.RunPrivacy) -> list[m.Client]:
        """Wait for the clients, and learn what they hold before there is a job to send."""
        self._wait(settings, for_all=True)
        request = RecordDict({m.CONFIG: ConfigRecord({m.PRIVACY: privacy.model_dump_json()})})
        for node, facts in self._ask(self._online(), m.NODE, request, settings.timeout):
            self._known[facts.name] = m.Client(node, facts)
        self._require("--min-clients", settings.min_clients)
        if settings.secure_aggregation:
            self._require("--min-group", settings.min_group)
        return self._in_order()

    def expected(self) -> int:
        return len(self._missing(()))

    def available(self, plan: Plan, last: Checkpoint, lost: Collection[str] = ()) -> Availability:
        job = plan.job
        self._wait(job.settings, for_all=False)
        online = self._online()
        # One that dropped out may be back as a new process, with a shard that has changed.
        self._ready &= online.keys() - {self._known[name].node_id for name in lost}
        strangers = {node: name for node, name in online.items() if node not in self._ready}
        request = with_job(job, last.round)
        for node, facts in self._ask(strangers, m.DESCRIBE, request, job.settings.timeout):
            holder = self._known.get(facts.name)
            if holder and holder.node_id in self._ready:
                self._declined[str(node)] = f"has the same name as another node, {facts.name}"
            elif problem := disagreement(job, last, facts):
                self._declined[facts.name] = problem
            else:
                self._known[facts.name] = m.Client(node, facts)
                self._ready.add(node)
                send_frozen(self._grid, plan, self._known[facts.name])
        here = [client for client in self._in_order() if client.node_id in self._ready]
        self._sizes |= {client.name: client.size for client in here}
        sizes = {name: self._sizes[name] for name in natsorted(self._sizes)}
        return Availability(here, sizes, self._missing({client.name for client in here}))

    def regathered(self, plan: Plan, last: Checkpoint) -> Availability:
        self._ready.clear()  # each must drop what the broken round left behind
        self._wait(plan.job.settings, for_all=True)
        return self.available(plan, last)

    def finish(
        self, plan: Plan, last: Checkpoint, model: FinalModel, calibration: Calibration
    ) -> None:
        job, available = plan.job, self.available(plan, last)
        missing = dict(available.missing)
        records = {m.ARRAYS: m.to_record(model.weights), m.AUDIT: m.to_record(model.audit)}
        content = with_job(job, last.round, **records)
        content.config_records[m.CONFIG][m.CALIBRATION] = calibration.model_dump_json()
        nodes = {client.node_id: client.name for client in available.clients}
        requests = [Message(content, node, m.FINISH) for node in nodes]
        for request, reply in exchange(self._grid, requests, job.settings.timeout):
            if reply is None or reply.has_error():
                missing[nodes[request.metadata.dst_node_id]] = m.absence_reason(reply)
        for name, why in missing.items():
            log.warning("%s has no copy of the final model: it %s. A resume sends it.", name, why)

    def _online(self) -> dict[int, str]:
        return {node.node_id: node.name for node in self._grid.get_nodes()}

    def _in_order(self) -> list[m.Client]:
        return [self._known[name] for name in natsorted(self._known)]

    def _refusals(self) -> dict[str, str]:
        return self._grid.refusals() if isinstance(self._grid, StreamGrid) else {}

    def _missing(self, here: Collection[str]) -> dict[str, str]:
        roster = set(self._site.client_names()) if self._site else {*self._known, *self._declined}
        online = set(self._online().values())
        reasons = {n: why for n, why in self._declined.items() if n in online or not self._site}
        reasons |= self._refusals() | dict.fromkeys(self._known.keys() - roster, "was revoked")
        names = natsorted((roster | self._known.keys()) - set(here))
        return {name: reasons.get(name, "is not connected") for name in names}

    def _wait(self, settings: Settings, *, for_all: bool) -> None:
        deadline, told = time.monotonic() + min(settings.timeout, JOIN_SECONDS), False
        while time.monotonic() < deadline:
            online = list(self._online().values())
            roster = self._site.client_names() if self._site else []
            awaited = natsorted({*roster} - {*online, *self._refusals()})
            is_enough = len(online) >= settings.min_clients
            if (self._site and not awaited) or (is_enough and not (for_all and awaited)):
                return
            if not told:
                told, left = True, deadline - time.monotonic()
                log.info("Waiting up to %.0f s for %s.", left, ", ".join(awaited) or "nodes")
            time.sleep(LOOK_SECONDS)

    def _require(self, flag: str, minimum: int) -> None:
        if len(here := self._known) < minimum:
            reasons = "".join(f"\n  - {name} {why}" for name, why in self._missing(here).items())
            raise InputError(
                f"{len(here)} client(s) can take part, and {flag} is {minimum}.{reasons}"
            )

    def _ask(
        self, nodes: Mapping[int, str], message_type: str, content: RecordDict, timeout: float
    ) -> Iterator[tuple[int, m.ClientFacts]]:
        requests = [Message(content, node, message_type) for node in nodes]
        for request, reply in exchange(self._grid, requests, timeout) if requests else ():
            node = request.metadata.dst_node_id
            label = nodes[node] or str(node)
            self._declined.pop(label, None)
            if reply is None or reply.has_error():
                self._declined[label] = m.absence_reason(reply)
            elif facts := _facts_in(reply, message_type):
                # The name that its key was registered under counts, not the one it claims.
                own = {"name": nodes[node] or facts.name, "deployed": True}
                facts = facts.model_copy(update=own)
                if self._site:
                    self._site.note_client(facts)
                yield node, facts
            else:
                self._declined[label] = "sent an unreadable description"


def _facts_in(reply: Message, message_type: str) -> m.ClientFacts | None:
    try:
        text = m.read_facts(reply)
        if message_type == m.NODE:
            return m.NodeFacts.model_validate_json(text).client
        return m.ClientFacts.model_validate_json(text)
    except (KeyError, ValidationError):
        return None
