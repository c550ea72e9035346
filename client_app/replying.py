"""From a request for an operation to its reply: the policy, the work, and the transforms."""

from dataclasses import replace
from typing import Any, cast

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


def operate(node: Node, message: Message) -> RecordDict:
    job, terms = node.session.job, Terms.of(message)
    operation = node.policy.admitted(message, job.settings.strategy)
    node.policy.check_terms(job.settings, operation, terms)
    request = None if terms.repeats else decode(operation.Request, message, m.CONFIG)
    sender = cast(Sender, None)  # only the mask needs one
    if terms.group:
        size = 1 if job.settings.epsilon else node.shard.manifest.size
        unchanging = "" if terms.repeats else operation.unchanging(request)
        sender = node.vault.admitted(operation.key, terms, unchanging, size)
    client = Responder(node, message, terms.release(operation.name) if terms.plan else None)
    spec = node.session.summary_spec if terms.with_summary else {}
    try:
        payload = node.vault.kept() if terms.repeats else _run(node, client, operation, request)
        if job.settings.epsilon and not terms.repeats:
            node.budget.charge(operation.name, terms.release(operation.name), terms.plan)
        for link in chain(Exchange(job.settings, operation, terms, spec)):
            payload = link.at_client(payload, sender)
        content = _content(payload, client.saved)
    except UnsoundReplyError as fault:  # the server cannot screen a masked reply
        kinds = {TooLargeError: m.TOO_LARGE, NonFiniteError: m.NON_FINITE}
        content = RecordDict({m.FAULT: ConfigRecord({m.FAULT: kinds.get(type(fault), "")})})
    note_sent(node.log_folder, operation.name, content, **_details(node, message, operation, terms))
    return content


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
