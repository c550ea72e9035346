"""The verbs that look into a party's folder."""

from pathlib import Path
from typing import TYPE_CHECKING

from fedsift.deployment.folders import ClientFolder, party_in
from fedsift.deployment.journal import Serving
from fedsift.diagnostics.examining import examine
from fedsift.diagnostics.findings import Diagnosis
from fedsift_base.errors import InputError

if TYPE_CHECKING:
    from fedsift.diagnostics.overview import Status


def doctor(folder: str | Path, *, shard: str | Path | None = None) -> Diagnosis:
    """Check all that a party needs, from its config to the coordinator's answers.

    It contacts only the folder's coordinator, through HTTPS_PROXY if that is set. A party that is
    being served goes on undisturbed. A failed check raises nothing: see the result's `ok`.

    Args:
        folder: A client's folder, or the coordinator's.
        shard: A client's data. By default, the shard that the folder was last served with.

    Example:
        for check in fedsift.doctor("north").checks:
            print(check.name, check.outcome, check.detail, check.fix)
    """
    party = party_in(Path(folder))
    if not isinstance(party, ClientFolder):
        if shard is not None:
            raise InputError(f"The coordinator takes no --shard. Its test shard is {party.test}.")
        return Diagnosis(side="coordinator", folder=party.path, checks=list(examine(party, None)))
    data = Serving.last(party.state).shard if shard is None else Path(shard)
    return Diagnosis(side="client", folder=party.path, checks=list(examine(party, data)))


def status(folder: str | Path) -> "Status":
    """Say who is connected, their versions and policies, the run, last errors and expiry dates.

    Args:
        folder: A client's folder, or the coordinator's.

    Example:
        away = [each.name for each in fedsift.status("fed").clients if not each.connected]
    """
    from fedsift.diagnostics import overview  # slow to import, and `doctor` does without it

    party = party_in(Path(folder))
    if isinstance(party, ClientFolder):
        return overview.of_client(party)
    return overview.of_coordinator(party)
