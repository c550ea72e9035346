"""The verb that runs a party, in a container or without one."""

from pathlib import Path

from fedsift.deployment.client import serve_client
from fedsift.deployment.coordinator import serve_coordinator
from fedsift.deployment.folders import ClientFolder, CoordinatorFolder
from fedsift_base.errors import InputError


def serve(folder: str | Path, *, shard: str | Path | None = None) -> None:
    """Serve a folder that `provision` wrote, until Ctrl-C or SIGTERM. A client needs `shard`."""
    client = ClientFolder(Path(folder).resolve())
    if coordinator := CoordinatorFolder.find(Path(folder)):
        if shard is not None:
            raise InputError(f"The coordinator takes no --shard. Copy one to {coordinator.test}.")
        serve_coordinator(coordinator)
    elif not client.settings_file.is_file():
        raise InputError(f"{folder} is no folder that `fedsift provision` wrote for a party.")
    elif shard is None:
        raise InputError("A client needs its data. Pass --shard.")
    else:
        serve_client(client, Path(shard))
