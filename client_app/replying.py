"""From a request for an operation to its reply: the policy, the work, and the transforms."""

from dataclasses import replace
from typing import Any

from flwr.app import ConfigRecord, Message, MetricRecord, RecordDict

from client_app.sent_log import note_sent
from client_app.session import Node, Responder, round_of
from fed_protocol import messages as m
from fed_protocol.operations import NonFiniteError, Operation, UnsoundReplyError, decode, encode
from fed_protocol.secure_aggregation.fixed_point import TooLargeError
from fed_protocol.terms import Terms
from fed_protocol.transforms import chain
from fed_protocol.transforms.base import Exchange, Payload, Sender
from fed_protocol.transforms.mask import MASKED, SEALED, SEEDS
from fed_protocol.transforms.replicas import StaleReplicaError, restored

FAULTS = {TooLargeError: m.TOO_LARGE, NonFiniteError: m.NON_FINITE, StaleReplicaError: m.STALE}


def operate(node: Node, message: Message) -> RecordDict:
    settings, terms = node.session.job.settings, Terms.of(message)
    operation = node.policy.admitted(message, settings.strategy)
    node.policy.check_terms(settings, operation, terms)
    node.policy.check_summary(node.session.summary_spec)
    try:
        content = _reply(node, message, operation, terms)
    except UnsoundReplyError as fault:  # the server cannot screen a masked reply
        content = RecordDict({m.FAULT: ConfigRecord({m.FAULT: FAULTS.get(type(fault), "")})})
    note_sent(node.log_folder, operation.name, content, **_details(node, message, operation, terms))
    return content


def _reply(node: Node, message: Message, operation: Operation, terms: Terms) -> RecordDict:
    job = node.session.job
    client = Responder(node, message, terms.release(operation.name) if terms.plan else None)
    has_memory = terms.compressed and not terms.repeats
    memory = client.load_memory() if has_memory else {}
    fields = {key: m.from_record(each) for key, each in message.content.array_records.items()}
    if has_memory:
        fields = restored(job, fields, memory, *m.read_values(message)[m.REPLICA])
    request = None if terms.repeats else decode(operation.Request, message, m.CONFIG, fields)
    join = None
    if terms.group:
        unchanging = "" if terms.repeats else operation.unchanging(request)
        join = node.vault.admitted(operation.key, terms, unchanging)
    payload = node.vault.kept() if terms.repeats else _run(node, client, operation, request)
    if job.settings.epsilon and not terms.repeats:
        node.budget.charge(operation.name, terms.release(operation.name), terms.plan)
    spec = node.session.summary_spec if terms.with_summary else {}
    sender = Sender(0 if job.settings.epsilon else node.shard.manifest.size, memory, join)
    for link in chain(Exchange(job, operation, terms, spec, fields)):
        payload = link.at_client(payload, sender)
    if has_memory:
        client.save_memory(memory)
    return _content(payload, client.saved)


def enrol(node: Node, message: Message) -> RecordDict:
    return m.to_facts(node.vault.enrol())


def unmask(node: Node, message: Message) -> RecordDict:
    seeds = node.vault.opened(Terms.of(message), m.read_arrays(message, MASKED)[SEALED])
    return RecordDict({MASKED: m.to_record({SEEDS: seeds})})


def _run(node: Node, client: Responder, operation: Operation, request: Any) -> Payload:
    if not operation.whole_shard:
        node.policy.check_chunk(request.start, request.count, len(node.samples))
    reply, settings = operation.run(client, request), node.session.job.settings
    payload = Payload(*encode(reply), client.summary)
    if settings.epsilon:  # no loss, count or summary is in the accounts
        return replace(payload, numbers=dict.fromkeys(payload.numbers, 0), summary={})
    if settings.secure_aggregation:
        operation.check(reply)
    return payload


def _content(payload: Payload, saved: set[str]) -> RecordDict:
    content = RecordDict({name: m.to_record(each) for name, each in payload.arrays.items()})
    content[m.METRICS] = MetricRecord(payload.numbers)
    if payload.summary:
        content[m.NOTES] = m.to_notes(payload.summary)
    if saved:
        content[m.SAVED] = ConfigRecord(dict.fromkeys(saved, True))
    return content


def _details(node: Node, message: Message, operation: Operation, terms: Terms) -> dict[str, object]:
    details: dict[str, object] = {"round": round_of(message)}
    if terms.group:
        details |= {"masked": True, "group": [peer.name for peer in terms.group]}
    if terms.plan and node.log_folder:
        details |= terms.release(operation.name)._asdict()
        details["epsilon"] = node.budget.spent(terms.plan)
    return details
