"""A node's own config: which shard it holds, and what it is willing to do."""

from dataclasses import dataclass
from pathlib import Path

from flwr.app import Context

from fed_protocol.messages import ClientFacts
from fed_protocol.run_format import CLIENT_STATES
from fed_protocol.settings import Settings
from fedsift_base.errors import InputError
from noisy_data.schema.agreement import shareable
from noisy_data.storage.scene import client_folder
from noisy_data.storage.shard import Shard

DEPLOYED_MIN_CHUNK = 16


class RefusalError(InputError):
    """Its text is sent to the coordinator, so it must say nothing of the data or the machine."""


def is_deployed(context: Context) -> bool:
    return "shard" in context.node_config


@dataclass(frozen=True)
class Node:
    shard: Path
    state_dir: Path | None
    allows_gradients: bool
    min_chunk: int
    deployed: bool
    name: str  # empty if the shard's serves

    @classmethod
    def of(cls, context: Context, settings: Settings) -> "Node":
        """A node with a `shard` of its own is deployed, and cautious unless it says otherwise."""
        config, deployed = context.node_config, is_deployed(context)
        if deployed:
            shard, state_dir = Path(str(config["shard"])), None
        elif "partition-id" in config:
            shard = client_folder(Path(settings.scene), int(config["partition-id"]))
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
        return cls(shard, state_dir, allows_gradients, min_chunk, deployed, name)

    def facts(self, shard: Shard) -> ClientFacts:
        name = self.name or shard.manifest.name
        facts = ClientFacts.of(shard, name, self.allows_gradients, self.min_chunk)
        if not self.deployed:
            return facts
        holdout = self.holdout_of(shard)
        size = holdout.manifest.size if holdout else 0
        task = shareable(shard, self.min_chunk)
        return facts.model_copy(update={"deployed": True, "holdout": size, "task": task})

    def holdout_of(self, shard: Shard) -> Shard | None:
        """The score of a very few samples would say too much about each."""
        holdout = shard.holdout()
        return holdout if holdout and holdout.manifest.size >= self.min_chunk else None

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
