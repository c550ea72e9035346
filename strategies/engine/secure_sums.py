"""The server's side of secure aggregation: enrol, sum, repeat after a drop-out, and unmask."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import Message
from pydantic import ValidationError

from fed_protocol import messages as m
from fed_protocol.operations import Operation, UnsoundReplyError, wire_name
from fed_protocol.secure_aggregation.groups import largest_safe
from fed_protocol.secure_aggregation.keys import KEY_BYTES, Enrolment
from fed_protocol.terms import Terms
from fed_protocol.transforms import chain
from fed_protocol.transforms.base import Exchange, Payload
from fed_protocol.transforms.mask import MASKED, SEALED, SEEDS, WORDS, Mask
from fed_protocol.transport.limits import REPLY_LIMIT
from fedsift_base.errors import RunError
from noisy_learning.arrays import Arrays, ArraySpec
from strategies.engine.exchanges import Exchanges, stores_in
from strategies.engine.protection import Protection
from strategies.engine.screening import laid_out

MOST_NAMED = 5


class GroupTooSmallError(RunError):
    """The sum was not opened. `absent` names the clients whose return could change that."""

    def __init__(self, message: str, absent: Collection[str] = ()) -> None:
        super().__init__(message)
        self.absent = frozenset(absent)


class SecureSums(Exchanges):
    _protection: Protection

    def _secure_sum(
        self,
        operation: Operation,
        requests: Mapping[m.Client, Any],
        weights: Mapping[m.Client, float],
        summary_spec: Mapping[str, ArraySpec],
    ) -> tuple[Payload, list[m.Client]]:
        """Return the weighted sum of the replies, and the clients that it covers."""
        first = next(iter(requests.values()))
        expected = {wire_name(name): like for name, like in operation.expected(first).items()}
        unchanging, protection = operation.unchanging(first), self._protection
        # The factors stay below 1, so that weights take none of the fixed point's range.
        scale = 2.0 ** math.ceil(math.log2(max(weights.values()) or 1))
        self._enrol(requests)
        group = self._group(requests, unchanging)
        terms = self._terms(operation, group)
        stores: dict[m.Client, frozenset[str]] = {}
        while True:
            changes = {
                "group": tuple(protection.keys[client.name] for client in group),
                "factors": tuple(float(weights[client]) / scale for client in group),
                "number": next(protection.numbers),
                "repeats": terms.number,
                "with_summary": bool(summary_spec),
            }
            terms = terms.model_copy(update=changes)
            exchange = Exchange(self._job, operation, terms, summary_spec)
            asked = {client: requests[client] for client in group}
            words, sealed = self._masked_sum(exchange, asked, expected, stores)
            if len(sealed) == len(group):
                break
            for client in set(group) - sealed.keys():
                del protection.keys[client.name]  # it may come back without its own
            group = self._group(list(sealed), unchanging)
        seeds = self._seeds(terms, sealed, unchanging)
        for client in group:
            self._accept(client, stores[client])
        payload = Payload({MASKED: {WORDS: words, SEEDS: seeds}})
        try:
            for link in reversed(chain(exchange)):
                payload = link.at_server(payload, expected)
        except UnsoundReplyError:
            names = ", ".join(client.name for client in group[:MOST_NAMED])
            raise RunError(f"The masks did not cancel, so a reply is damaged: {names}.") from None
        return _scaled(payload, scale), group

    def _terms(self, operation: Operation, clients: Collection[m.Client]) -> Terms:
        terms = self._protection.terms(operation, clients)
        is_compressed = self._job.matrices and operation.is_compressed
        return terms.model_copy(update={"compressed": True}) if is_compressed else terms

    def _enrol(self, clients: Collection[m.Client]) -> None:
        protection = self._protection
        new = [self.request(c, m.ENROL, {}) for c in clients if c.name not in protection.keys]
        for client, _, enrolment in self._sound(self.grid, new, _enrolment) if new else ():
            protection.keys[client.name] = enrolment.key
            for part, groups in enrolment.released.items():
                protection.released[part].update(groups)

    def _group(self, wanted: Collection[m.Client], unchanging: str) -> list[m.Client]:
        smallest, keys = self._settings.min_group, self._protection.keys
        group = [client for client in wanted if client.name not in self.absent]
        if len(group) < smallest:
            hint = " If training diverged, lower --lr." if self.diverged else ""
            raise self._too_small(f"{len(group)} client(s) are left for a secure sum", hint)
        if not unchanging:
            return group
        names = [keys[client.name].name for client in sorted(group, key=lambda c: -c.size)]
        released = self._protection.released[unchanging]
        if not (kept := set(largest_safe(names, released, smallest))):
            earlier = "; ".join(sorted(", ".join(sorted(each)) for each in released)[:MOST_NAMED])
            raise self._too_small(
                "This sum differs by too few clients from one that was opened before",
                f" The earlier groups: {earlier}. The privacy page says how a group can change.",
            )
        for client in (each for each in group if keys[each.name].name not in kept):
            self._leave_out(client, "sits out, lest the difference of two sums show one client")
        return [client for client in group if client.name not in self.absent]

    def _too_small(self, problem: str, hint: str) -> GroupTooSmallError:
        names = sorted(self.absent, key=lambda name: name not in self.lost)[:MOST_NAMED]
        reasons = "".join(f" {name} {self.absent[name]}." for name in names)
        message = f"{problem}, and --min-group is {self._settings.min_group}.{reasons}{hint}"
        return GroupTooSmallError(message, self.absent.keys() - self.refusing)

    def _masked_sum(
        self,
        exchange: Exchange,
        requests: Mapping[m.Client, Any],
        expected: Mapping[str, Arrays],
        stores: dict[m.Client, frozenset[str]],
    ) -> tuple[Any, dict[m.Client, Any]]:
        """Return the sum of the masked words, and the sealed seeds of each client that answered."""
        like = Mask(exchange).on_the_wire(expected)
        messages = self._messages(exchange.operation, requests, exchange.terms)
        for message in messages:
            m.read_values(message)[REPLY_LIMIT] = m.encoded_bytes(like)
        words, sealed = np.zeros_like(like[WORDS]), {}
        for client, reply, own in self._sound(
            self.grid, messages, lambda _, r: laid_out(r, MASKED, like)
        ):
            words += own[WORDS]
            sealed[client] = own[SEALED].copy()
            stores.setdefault(client, stores_in(reply))
        return words, sealed

    def _seeds(self, terms: Terms, sealed: Mapping[m.Client, Any], unchanging: str) -> Any:
        """Any member can open them, so the sum is never repeated once one has been asked.

        All are asked if there is a new group for them to remember.
        """
        group, like = list(sealed), {SEEDS: np.empty((len(sealed), KEY_BYTES), np.uint8)}
        names, released = frozenset(key.name for key in terms.group), self._protection.released
        batches: Sequence[Sequence[int]] = [[0], range(1, len(group))]
        if unchanging and names not in released[unchanging]:
            released[unchanging].add(names)
            batches = [range(len(group))]
        config = {m.TERMS: terms.model_dump_json(include={"group", "number"})}
        for batch in batches:
            messages = []
            for place in batch:
                rows = m.to_record({SEALED: np.array([own[place] for own in sealed.values()])})
                messages.append(self.request(group[place], m.UNMASK, {MASKED: rows}, config))
            opened = self._sound(
                self.grid, messages, lambda _, r: laid_out(r, MASKED, like), is_needed=False
            )
            if replies := list(opened):
                return replies[0][2][SEEDS]
        raise RunError("No client of the group answered the request to open its sum.")


def _enrolment(_: int, reply: Message) -> Enrolment:
    try:
        return Enrolment.model_validate_json(m.read_facts(reply))
    except (KeyError, ValidationError) as error:
        raise UnsoundReplyError("sent an unreadable key") from error


def _scaled(payload: Payload, scale: float) -> Payload:
    for arrays in payload.arrays.values():
        for array in arrays.values():
            array *= scale
    return replace(payload, numbers={name: n * scale for name, n in payload.numbers.items()})
