"""The verb that runs a party, in a container or without one."""

from pathlib import Path

from fedsift.deployment.client import serve_client
from fedsift.deployment.coordinator import serve_coordinator
from fedsift.deployment.folders import ClientFolder, CoordinatorFolder
from fedsift_base.errors import InputError


def serve(folder: str | Path, *, shard: str | Path | None = None) -> None:
    """Be the coordinator or a client, until Ctrl-C or SIGTERM. Call it from the main thread.

    Args:
        folder: A party's folder, which `provision_init` or `provision_add` wrote.
        shard: A client's data, from `import_data`. The coordinator takes none.

    Example:
        fedsift.serve("fed/clients/north", shard="shard")
    """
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
