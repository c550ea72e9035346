"""A client's side of secure aggregation, on disk, as each message may reach a new process."""

import json
import secrets
import shutil
from functools import partial
from pathlib import Path
from typing import ClassVar

import numpy as np
import safetensors.numpy
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey
from pydantic import BaseModel

from client_app.policy import Policy
from client_app.refusal import RefusalError
from fed_protocol.job import Job
from fed_protocol.secure_aggregation.groups import Group, is_safe
from fed_protocol.secure_aggregation.keys import KEY_BYTES, Enrolment, PeerKey, public_hex
from fed_protocol.secure_aggregation.masks import Member, Rows
from fed_protocol.terms import Terms
from fed_protocol.transforms.base import Join, Payload
from fedsift_base.files import write_whole
from fedsift_base.manifest import Manifest
from noisy_data.schema.names import name_key
from noisy_data.schema.task import Task
from noisy_data.storage.shard import checksum_of

KEY, LAST, RESULT = "key", "last.json", "result"
SUMMARY = ""  # no field has this name


class ReleasedGroups(Manifest):
    """By data set and by part of it, the groups whose unchanging sums have been opened."""

    FILE: ClassVar[str] = "groups.json"
    KIND: ClassVar[str] = "record of groups"

    groups: dict[str, dict[str, list[Group]]] = {}


class Answered(BaseModel):
    """The last exchange for which this client masked a reply."""

    number: int = 0
    digest: str = ""
    request: str = ""  # the digest of what a repeat must not change
    group: Group = frozenset()
    seed: str = ""
    unchanging: str = ""
    is_opened: bool = False
    numbers: dict[str, float] = {}
    variance: float = 0.0


class Vault:
    """One client's secrets in one run."""

    def __init__(self, folder: Path, records: Path, policy: Policy, job: Job, name: str) -> None:
        self._folder, self._records = folder, records
        self._policy, self._job, self._name = policy, job, name
        self._data = _data_set(job.task)

    def enrol(self) -> Enrolment:
        """Each start, resume or return gets a new key, so none of them can meet an old mask."""
        self.clear()
        self._folder.mkdir(mode=0o700, parents=True)
        private, signer = X25519PrivateKey.generate(), self._policy.signing_key
        self._write(LAST, Answered().model_dump_json().encode())
        self._write(KEY, private.private_bytes_raw())
        node_key = signer.read_bytes() if signer else None
        key = PeerKey.of(self._name, private, self._job.run_id, node_key)
        return Enrolment(key=key, released=self._released().groups.get(self._data, {}))

    def clear(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)

    def admitted(self, operation: str, terms: Terms, unchanging: str) -> Join:
        """Return a `Sender.join`. A repeat takes `unchanging` from the exchange that it repeats."""
        private, last = self._private(), self._last()
        group = self._checked_group(terms, private)
        if terms.number <= last.number:
            raise RefusalError("It has used this exchange's masks before.")
        request = checksum_of([operation, terms.plan, terms.steps])
        if terms.repeats:
            is_last = (terms.repeats, request) == (last.number, last.request)
            if not is_last or last.is_opened or not group < last.group:
                raise RefusalError("It repeats only an abandoned exchange, for fewer clients.")
            unchanging = last.unchanging
        released = self._released().groups.get(self._data, {}).get(unchanging, [])
        if unchanging and not is_safe(group, released, self._policy.rules.min_group):
            raise RefusalError(
                "It has given this sum with a group that differs from this one by fewer than "
                f"{self._policy.rules.min_group} clients."
            )
        digest = checksum_of([self._job.run_id, operation, terms.model_dump(mode="json")])
        now = Answered(
            number=terms.number, digest=digest, request=request, group=group, unchanging=unchanging
        )
        return partial(self._join, Member(private, terms.group, bytes.fromhex(digest)), now)

    def _join(self, member: Member, answered: Answered, payload: Payload) -> tuple[Member, bytes]:
        """A repeat sends the same result: training again would be slow, or would cost budget."""
        arrays = {
            json.dumps([field, name]): np.asarray(array, order="C")
            for field, each in (payload.arrays | {SUMMARY: payload.summary}).items()
            for name, array in each.items()
        }
        self._write(RESULT, safetensors.numpy.save(arrays))
        seed = secrets.token_bytes(KEY_BYTES)
        rest = {"seed": seed.hex(), "numbers": payload.numbers, "variance": payload.variance}
        self._write(LAST, answered.model_copy(update=rest).model_dump_json().encode())
        return member, seed

    def kept(self) -> Payload:
        fields: dict[str, dict[str, np.ndarray]] = {}
        for key, array in safetensors.numpy.load((self._folder / RESULT).read_bytes()).items():
            field, name = json.loads(key)
            fields.setdefault(field, {})[name] = array
        summary, last = fields.pop(SUMMARY, {}), self._last()
        return Payload(fields, last.numbers, summary, last.variance)

    def opened(self, terms: Terms, sealed: Rows) -> Rows:
        """The seeds of the whole group's own masks, if all have answered its last exchange."""
        last = self._last()
        incomplete = RefusalError("It opens only its last exchange, and only for the whole group.")
        if not last.number or terms.number != last.number:
            raise incomplete
        if frozenset(peer.name for peer in terms.group) != last.group:
            raise incomplete
        try:
            member = Member(self._private(), terms.group, bytes.fromhex(last.digest))
            seeds = member.opened(bytes.fromhex(last.seed), sealed)
        except (InvalidTag, IndexError, ValueError):
            raise incomplete from None
        if last.unchanging:
            self._record(last.unchanging, last.group)
        self._write(LAST, last.model_copy(update={"is_opened": True}).model_dump_json().encode())
        return seeds

    def _checked_group(self, terms: Terms, private: X25519PrivateKey) -> Group:
        smallest, pinned = self._policy.rules.min_group, self._policy.peers
        names, keys = {peer.name for peer in terms.group}, {peer.key for peer in terms.group}
        if not len(names) == len(keys) == len(terms.group) == len(terms.factors):
            raise RefusalError("Two clients in the group have the same name or key.")
        if sum(map(bool, terms.factors)) < smallest:
            raise RefusalError(f"It joins no group of fewer than {smallest} clients.")
        if (self._name, public_hex(private)) not in {(each.name, each.key) for each in terms.group}:
            raise RefusalError("The group lacks its key.")
        for peer in (each for each in terms.group if pinned and each.name != self._name):
            if peer.name not in pinned or peer.signed_by(self._job.run_id) != pinned[peer.name]:
                raise RefusalError(f"The key of {peer.name[:63]!r} is not among its pinned peers.")
        return frozenset(names)

    def _private(self) -> X25519PrivateKey:
        if not (self._folder / KEY).exists():
            raise RefusalError("It has no key for this run.")
        return X25519PrivateKey.from_private_bytes((self._folder / KEY).read_bytes())

    def _last(self) -> Answered:
        return Answered.model_validate_json((self._folder / LAST).read_bytes())

    def _write(self, name: str, content: bytes) -> None:
        write_whole(self._folder / name, content, durable=False)  # a restart gets a new key

    def _released(self) -> ReleasedGroups:
        is_there = (self._records / ReleasedGroups.FILE).exists()
        return ReleasedGroups.read(self._records) if is_there else ReleasedGroups()

    def _record(self, part: str, group: Group) -> None:
        released = self._released()
        groups = released.groups.setdefault(self._data, {}).setdefault(part, [])
        if group not in groups:
            groups.append(group)
            self._records.mkdir(parents=True, exist_ok=True)
            released.write(self._records)


def _data_set(task: Task) -> str:
    """It stays the same when labels are corrected, and when samples or clients are added."""
    return f"{task.dataset}-{checksum_of(sorted(name_key(c.name) for c in task.columns))[:8]}"
