"""A node's own config: which shard it holds, and what it is willing to do."""

from dataclasses import dataclass
from pathlib import Path

from flwr.app import Context

from fed_protocol.settings import Settings
from noisy_data.errors import InputError
from noisy_data.scene import client_folder

DEPLOYED_MIN_CHUNK = 16
SIMULATED_STATE = Path("checkpoint", "clients")


@dataclass(frozen=True)
class Node:
    shard: Path
    state_dir: Path | None
    allows_gradients: bool
    min_chunk: int

    @classmethod
    def of(cls, context: Context, settings: Settings) -> "Node":
        """A node with a `shard` of its own is deployed, and cautious unless it says otherwise."""
        config = context.node_config
        deployed = "shard" in config
        if deployed:
            shard, state_dir = Path(str(config["shard"])), None
        elif "partition-id" in config:
            shard = client_folder(Path(settings.scene), int(config["partition-id"]))
            state_dir = Path(settings.out) / SIMULATED_STATE if settings.out else None
        else:
            raise InputError("This node has no data. Start it with --node-config \"shard='DIR'\".")
        allows_gradients = config.get("allow-gradients", not deployed)
        min_chunk = config.get("min-chunk", DEPLOYED_MIN_CHUNK if deployed else 1)
        if not isinstance(allows_gradients, bool):
            raise InputError("The node's allow-gradients must be true or false, without quotes.")
        if not isinstance(min_chunk, int) or min_chunk < 1:
            raise InputError("The node's min-chunk must be a whole number above 0.")
        if "state-dir" in config:
            state_dir = Path(str(config["state-dir"]))
        return cls(shard, state_dir, allows_gradients, min_chunk)

    def check_chunk(self, start: int, count: int, size: int) -> None:
        if not self.allows_gradients:
            raise InputError("This client does not answer gradient requests.")
        if start < 0 or start + count > size:
            raise InputError("The chunk lies outside this client's shard.")
        if count < self.min_chunk:
            raise InputError(f"This client answers no chunk under {self.min_chunk} samples.")
