"""The verb that runs a party, in a container or without one."""

from pathlib import Path

from fedsift.deployment.client import serve_client
from fedsift.deployment.coordinator import serve_coordinator
from fedsift.deployment.faults import check_certificates
from fedsift.deployment.folders import CoordinatorFolder, party_in
from fedsift_base.errors import InputError


def serve(folder: str | Path, *, shard: str | Path | None = None) -> None:
    """Be the coordinator or a client, until Ctrl-C or SIGTERM. Call it from the main thread.

    Args:
        folder: A party's folder, which one of the `provision` verbs wrote.
        shard: A client's data, from `import_data`. The coordinator takes none.

    Example:
        fedsift.serve("fed/clients/north", shard="shard")
    """
    party = party_in(Path(folder))
    if isinstance(party, CoordinatorFolder):
        if shard is not None:
            raise InputError(f"The coordinator takes no --shard. Copy one to {party.test}.")
        check_certificates(party)
        serve_coordinator(party)
    elif shard is None:
        raise InputError("A client needs its data. Pass --shard.")
    else:
        serve_client(party, Path(shard))
