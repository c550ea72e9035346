"""The short numbers that parties read out to each other, to know that no file was swapped."""

import hashlib
import json
import re
import textwrap
from collections.abc import Collection, Mapping
from pathlib import Path

from cryptography.exceptions import UnsupportedAlgorithm

from fed_protocol import identity
from fedsift.deployment.folders import ClientFolder, CoordinatorFolder, PartyFolder, party_in
from fedsift.deployment.keys import certified_key, read_certificates
from fedsift_base.errors import InputError
from fedsift_base.files import read_errors

DIGITS = identity.FINGERPRINT_DIGITS


def authority_fingerprints(folder: PartyFolder) -> list[str]:
    """That of the authority in use, and of the next while that replaces it."""
    certificates = read_certificates(folder.authority)
    return [identity.fingerprint(certified_key(each)) for each in certificates]


def client_fingerprints(folder: CoordinatorFolder) -> dict[str, str]:
    found = {}
    for name, key in folder.public_keys().items():
        try:
            found[name] = identity.fingerprint(key)
        except ValueError as error:
            raise InputError(f"The key of {name} is damaged. Revoke it first.") from error
    return found


def read_node_key(path: Path) -> bytes:
    with read_errors(path):
        key = path.read_bytes()
    try:
        identity.public_half(key)
    except (ValueError, TypeError, UnsupportedAlgorithm) as error:
        raise InputError(f"{path} is damaged. Restore it from a copy.") from error
    return key


def node_fingerprint(path: Path) -> str:
    return identity.fingerprint(identity.public_half(read_node_key(path)))


def compare(typed: str, found: Collection[str], source: Path, known: Collection[str] = ()) -> None:
    """Refuse unless the fingerprints that someone `typed` are all of `found`, but for `known`."""
    digits = re.sub(r"[\W_]", "", typed.lower())
    if not re.fullmatch(f"(?:[0-9a-f]{{{DIGITS}}})+", digits):
        raise InputError(
            f"--fingerprint takes eight groups of four digits and letters a to f, not '{typed}'."
        )
    given = set(map(_grouped, textwrap.wrap(digits, DIGITS)))
    if not given <= set(found):
        raise InputError(
            f"{source} does not have that fingerprint, so nothing was changed. Check what you "
            "typed. If it is right, the file is not the one that was sent: ask for it again."
        )
    if not set(found) <= given | set(known):
        raise InputError(
            f"{source} holds two authorities, as one is replacing the other. Ask for both "
            "fingerprints, and pass them with a comma between."
        )


def describe_fingerprints(folder: Path) -> str:
    party = party_in(folder)
    rows = [("authority", each) for each in authority_fingerprints(party)]
    if isinstance(party, ClientFolder):
        settings, own = party.settings(), node_fingerprint(party.key)
        # With its real key, its list differs from any in which another poses as it.
        peers = settings.peers | {settings.name: own} if settings.peers else {}
        rows.append(("own key", own))
        if party.next_key.exists():
            rows.append(("next key", node_fingerprint(party.next_key)))
    else:
        peers = client_fingerprints(party)
    lines = [f"{label:<11}{value}" for label, value in rows]
    if not peers:
        return "\n".join([*lines, "peer list  empty"])
    entries = ", ".join(f'{name} = "{key}"' for name, key in sorted(peers.items()))
    return "\n".join([*lines, f"peer list  {_of_list(peers)}", "", f"peers = {{ {entries} }}"])


def _of_list(peers: Mapping[str, str]) -> str:
    return _grouped(hashlib.sha256(json.dumps(sorted(peers.items())).encode()).hexdigest()[:DIGITS])


def _grouped(digits: str) -> str:
    return "-".join(textwrap.wrap(digits, 4))
