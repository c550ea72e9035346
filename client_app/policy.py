"""A node's own config: which shard it holds, and what it is willing to do."""

import logging
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from flwr.app import Context, Message
from pydantic import ValidationError

from client_app.budget import Budget
from client_app.refusal import RefusalError
from fed_protocol import messages as m
from fed_protocol.job import Job
from fed_protocol.operations import Operation, Prepare
from fed_protocol.run_format import CLIENT_STATES, library_versions
from fed_protocol.settings import Settings
from fed_protocol.terms import Terms
from fedsift_base.errors import InputError
from fedsift_base.registry import is_import_path
from noisy_data.schema.agreement import blank, shareable
from noisy_data.schema.task import Task
from noisy_data.storage.shard import Shard
from noisy_data.storage.shard_folder import client_shard
from noisy_learning.backbones.finding import locate, locate_held
from noisy_learning.backbones.spec import Backbone, BackboneSpec
from strategies.engine.lookup import built_in, built_in_operations, operation_of

DEPLOYED_MIN_CHUNK = 16
DEPLOYED_MIN_GROUP = 3

log = logging.getLogger("flwr")  # the one that a node's process shows


def is_deployed(context: Context) -> bool:
    return "shard" in context.node_config


@dataclass(frozen=True)
class Policy:
    shard: Path
    state_dir: Path | None
    allows_gradients: bool
    min_chunk: int
    deployed: bool
    name: str  # empty if the shard's serves
    refuses: tuple[str, ...]  # operations, by name
    imports: tuple[str, ...]
    backbones: tuple[str, ...]  # folders, or names in this machine's hub cache
    rules: m.PrivacyRules
    peers: dict[str, str]  # fingerprints, by name; if empty, any client will do
    signing_key: Path | None
    privacy_dir: Path | None  # a deployed client's records, which outlive its runs

    @classmethod
    def of(cls, context: Context, settings: Settings) -> "Policy":
        """A node with a `shard` of its own is deployed, and cautious unless it says otherwise."""
        config, deployed = context.node_config, is_deployed(context)
        if deployed:
            shard, state_dir = Path(str(config["shard"])), None
        elif "partition-id" in config:
            shard = client_shard(Path(settings.scene), int(config["partition-id"]))
            state_dir = Path(settings.out) / CLIENT_STATES if settings.out else None
        else:
            raise InputError("This node has no data. Start it with --node-config \"shard='DIR'\".")
        allows_gradients = config.get("allow-gradients", not deployed)
        min_chunk = config.get("min-chunk", DEPLOYED_MIN_CHUNK if deployed else 1)
        if not isinstance(allows_gradients, bool):
            raise RefusalError("The node's allow-gradients must be true or false, without quotes.")
        if not isinstance(min_chunk, int) or min_chunk < 1:
            raise RefusalError("The node's min-chunk must be a whole number above 0.")
        if "state-dir" in config:
            state_dir = Path(str(config["state-dir"]))
        name = str(config.get("name", ""))
        refuses, imports = _listed(context, "refuse-operations"), _listed(context, "allow-imports")
        # A misspelt name must not pass for a refusal. Only a user's strategy has other names.
        if refuses and not imports and {*refuses} - {each.name for each in built_in_operations()}:
            raise RefusalError("Its refuse-operations names an operation that does not exist.")
        peers = {pin.partition("=")[0]: pin.partition("=")[2] for pin in _listed(context, "peers")}
        key, records = (config.get(each) for each in ("signing-key", "privacy-dir"))
        return cls(
            shard=shard,
            state_dir=state_dir,
            allows_gradients=allows_gradients,
            min_chunk=min_chunk,
            deployed=deployed,
            name=name,
            refuses=refuses,
            imports=imports,
            backbones=tuple(str(config.get("backbones", "")).splitlines()),
            rules=_rules(context),
            peers=peers,
            signing_key=Path(str(key)) if key else None,
            privacy_dir=Path(str(records)) if records else state_dir and state_dir / "privacy",
        )

    def facts(self, shard: Shard, run: m.RunPrivacy) -> m.ClientFacts:
        """On one machine the server has the shards at hand, and noises their sizes itself."""
        task, size, holdout = self.shareable(shard), shard.manifest.size, self.holdout_of(shard)
        held = holdout.manifest.size if holdout else 0
        if run.secure_aggregation or run.epsilon:
            task = blank(task, strictly=bool(run.epsilon))
        if run.epsilon and self.deployed:
            size = self.budget(run, self.privacy_dir).size(size)
        return m.ClientFacts(
            name=self.name or shard.manifest.name,
            size=size,
            task=task,
            allows_gradients=self.allows_gradients,
            min_chunk=self.min_chunk,
            refuses=self.refuses,
            holdout=min(held, 1) if run.epsilon else held,
            deployed=self.deployed,
            version=library_versions()["fedsift"] if self.deployed else "",
            privacy=self.rules,
        )

    def shareable(self, shard: Shard) -> Task:
        return shareable(shard, self.min_chunk) if self.deployed else shard.manifest.task

    def budget(self, run: m.RunPrivacy, folder: Path | None) -> Budget:
        if folder is None:
            raise RefusalError("It keeps a privacy ledger, so the node's config needs a state-dir.")
        return Budget(folder, self.rules, run, durable=self.deployed)

    def check_run(self, run: m.RunPrivacy | Settings) -> None:
        rules = self.rules
        if rules.require_secure_aggregation and not run.secure_aggregation:
            raise RefusalError("It sends only masked replies. Pass --secure-aggregation.")
        if run.secure_aggregation and run.min_group < rules.min_group:
            raise RefusalError(
                f"It joins no group of fewer than {rules.min_group} clients. "
                f"Pass --min-group {rules.min_group}."
            )
        if rules.epsilon and not run.epsilon:
            raise RefusalError(
                "It has a privacy budget, and sends only noised replies. Pass --epsilon."
            )

    def check_terms(self, settings: Settings, operation: Operation, terms: Terms) -> None:
        """Hold each request to what its run has offered."""
        if settings.secure_aggregation and not terms.group and type(operation) is not Prepare:
            raise RefusalError("It sends only masked replies in this run.")
        if terms.repeats and not terms.group:
            raise RefusalError("It repeats only masked replies.")
        if not settings.epsilon:
            return
        if not (operation.is_private and operation.name in terms.plan):
            raise RefusalError(f"Under --epsilon it does not answer {operation.name} requests.")
        rate = terms.release(operation.name).sample_rate
        is_gradient = operation.message_type == m.GRADIENT
        # Only these draw a sample. For the others, a rate would lower the charge for nothing.
        if rate < 1 and not (is_gradient or operation.only_trains):
            raise RefusalError(f"It answers no {operation.name} request at that sample rate.")
        if operation.noised and {*terms.factors} - {1}:
            raise RefusalError("It shares noise only in a sum whose parts count alike.")
        if is_gradient and not (self.allows_gradients or self.rules.epsilon):
            raise RefusalError("This client does not answer gradient requests.")

    def backbone(self, spec: BackboneSpec) -> Backbone:
        """A deployed client downloads nothing, and opens no path, on the coordinator's word."""
        if not self.deployed:
            return locate(spec)
        try:
            return locate_held(spec, self.backbones)
        except InputError as error:
            log.warning("%s", error)  # it names this machine's folders
            raise RefusalError(
                f"None of the backbones in its client.toml has the checksum {spec.checksum[:12]}. "
                "Its own log says how to get the run's."
            ) from error

    def holdout_of(self, shard: Shard) -> Shard | None:
        """The score of a very few samples would say too much about each."""
        holdout = shard.holdout()
        return holdout if holdout and holdout.manifest.size >= self.min_chunk else None

    def admitted(self, message: Message, strategy: str) -> Operation:
        key = m.read_values(message).get(m.OPERATION_KEY)
        if self.deployed and key and not built_in(key, strategy):
            _check_import(strategy, self.imports)
        operation = operation_of(message, strategy)
        if self.refuses and operation.is_among(self.refuses):
            raise RefusalError(f"This client does not answer {operation.name} requests.")
        return operation

    def check_summary(self, declared: Collection[str]) -> None:
        if "gram" in self.refuses and "moments" in declared:
            raise RefusalError(
                "It refuses gram, and this method would send Gram matrices of the layers' inputs. "
                "For sift, pass --method-options precondition=false."
            )

    def check_size(self, size: int) -> None:
        if self.deployed and size < self.min_chunk:
            raise RefusalError(f"It has fewer samples than its smallest chunk, {self.min_chunk}.")

    def check_chunk(self, start: int, count: int, size: int) -> None:
        if not self.allows_gradients:
            raise RefusalError("This client does not answer gradient requests.")
        if start < 0 or start + count > size:
            raise RefusalError("The chunk lies outside this client's shard.")
        if count < self.min_chunk:
            raise RefusalError(f"This client answers no chunk under {self.min_chunk} samples.")


def vetted(job: str, context: Context) -> str:
    """Return the job as this node is willing to run it."""
    if not is_deployed(context):
        return job
    device = str(context.node_config.get("device", "auto"))
    return _vetted(job, _listed(context, "allow-imports"), device)


@lru_cache(maxsize=1)
def _vetted(text: str, allowed: tuple[str, ...], device: str) -> str:
    job = Job.model_validate_json(text)
    if not re.fullmatch(r"[0-9a-f]{1,32}", job.run_id):  # it names a folder here
        raise RefusalError("The run's id is malformed.")
    for name in (job.settings.method, job.settings.model):
        _check_import(name, allowed)
    own = {
        "scene": "",
        "out": "",
        "init-weights": "random",
        "device": device,
        "threads": min(job.settings.threads, os.cpu_count() or 1),
    }
    return job.model_copy(update={"settings": job.settings.changed(own)}).model_dump_json()


def _rules(context: Context) -> m.PrivacyRules:
    usual = {"min-group": DEPLOYED_MIN_GROUP} if is_deployed(context) else {}
    try:
        return m.PrivacyRules.model_validate({**usual, **context.node_config}, by_name=False)
    except ValidationError as error:
        first = error.errors()[0]
        raise RefusalError(f"The node's {first['loc'][0]} is not valid: {first['msg']}.") from None


def _check_import(name: str, allowed: tuple[str, ...]) -> None:
    if is_import_path(name) and name not in allowed:
        raise RefusalError(f"{name} is not in this client's allow-imports.")


def _listed(context: Context, key: str) -> tuple[str, ...]:
    return tuple(str(context.node_config.get(key, "")).replace(",", " ").split())
