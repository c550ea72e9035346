"""Joining with a key of one's own: an institution requests, and the operator approves."""

from collections.abc import Collection
from pathlib import Path

from fed_protocol import identity
from fedsift.deployment import credentials
from fedsift.deployment.fingerprints import authority_fingerprints, compare
from fedsift.deployment.folders import ClientFolder, CoordinatorFolder, place
from fedsift.deployment.keys import node_key_pair
from fedsift.deployment.letters import Invitation, Request
from fedsift.deployment.provisioning import (
    coordinator_in,
    destination_problems,
    name_problems,
    write_client,
)
from fedsift_base.errors import InputError, raise_all
from fedsift_base.events import log
from fedsift_base.files import staged_folder


def provision_request(
    invitation: str | Path, *, name: str, out: str | Path, fingerprint: str | None = None
) -> Path:
    """Write an institution's folder and key, and return the request to send to the operator.

    The request holds only the key's public half. The folder is complete: nothing comes back.

    Args:
        invitation: The operator's `invitation.txt`.
        name: The institution's name: small letters, digits, - and _.
        out: A new or empty folder.
        fingerprint: The authority's, as the operator read it out. Another invitation is refused.

    Example:
        request = fedsift.provision_request("invitation.txt", name="north", out="north")
    """
    folder = ClientFolder(Path(out).resolve())
    raise_all([*name_problems([name]), *destination_problems(folder.path)])
    invited = read_invitation(Path(invitation), fingerprint)
    key, _ = node_key_pair()
    with staged_folder(folder.path, replace=False) as staging:
        write_client(staging, name, invited, key)
        write_request(ClientFolder(staging), name, key)
    log.info("Wrote %s, a client of %s:%d.", folder.path, invited.host, invited.port)
    announce_request(folder, name, key)
    return folder.request(name)


def provision_approve(
    request: str | Path, *, dir: str | Path, fingerprint: str | None = None
) -> str:
    """Admit a request's key, and return the client's name. A running coordinator follows at once.

    A client's next key, from `provision_renew`, takes the place of its present one.

    Args:
        request: An institution's `NAME-request.txt`.
        dir: What `provision_init` had as `out`.
        fingerprint: The key's, as the institution read it out. Another key is refused.

    Example:
        fedsift.provision_approve("north-request.txt", dir="fed")
    """
    coordinator, asked = coordinator_in(Path(dir)), Request.read(Path(request))
    name, key = asked.name, asked.key.encode()
    found = identity.fingerprint(key)
    if fingerprint is not None:
        compare(fingerprint, [found], Path(request))
    _check(asked, Path(request), coordinator)
    previous = coordinator.public_keys().get(name, key)
    place(coordinator.roster / f"{name}.pub", key)
    log.info("Admitted %s, with the key %s", name, found)
    if previous != key:
        credentials.retire(coordinator, previous)
        log.info("Its earlier key is shut out. Tell it to switch, and its peers to pin this one.")
    if fingerprint is None:
        log.warning("Have %s read out its key's fingerprint. If that differs, revoke it.", name)
    return name


def read_invitation(path: Path, fingerprint: str | None, known: Collection[str] = ()) -> Invitation:
    invited = Invitation.read(path)
    if fingerprint is not None:
        compare(fingerprint, invited.fingerprints(), path, known)
    elif new := [each for each in invited.fingerprints() if each not in known]:
        log.warning(
            "Before you serve, have the operator read out the authority's fingerprint. It must "
            "be %s",
            ", ".join(new),
        )
    return invited


def write_request(folder: ClientFolder, name: str, key: bytes, *replaced: bytes) -> None:
    public = identity.public_half(key).decode()
    request = Request(name=name, key=public, authorities=authority_fingerprints(folder))
    place(folder.request(name), request.signed(key, *replaced).text())


def announce_request(folder: ClientFolder, name: str, key: bytes) -> None:
    log.info("Send %s to the operator. It holds no secret.", folder.request(name))
    own = identity.fingerprint(identity.public_half(key))
    log.info("Read out to them your key's fingerprint: %s", own)


def _check(request: Request, path: Path, coordinator: CoordinatorFolder) -> None:
    name, key = request.name, request.key.encode()
    raise_all(name_problems([name]))
    if not request.is_signed_by(key):
        raise InputError(f"{path} was changed after it was made. Ask for it again.")
    ours, retired = authority_fingerprints(coordinator), credentials.retired(coordinator)
    if ours[0] not in request.authorities or set(request.authorities) - {*ours, *retired}:
        raise InputError(
            f"{path} answers another invitation than this coordinator's present one. Send {name} "
            f"{coordinator.invitation}, for `fedsift provision renew --invitation`, and take the "
            "request that this writes."
        )
    if identity.fingerprint(key) in retired:
        raise InputError(
            f"The key in {path} was revoked or replaced, and cannot come back. {name} makes a new "
            "one with `fedsift provision renew`."
        )
    admitted = coordinator.public_keys()
    if others := [other for other in admitted if admitted[other] == key and other != name]:
        raise InputError(f"The key in {path} is that of {others[0]}. Each client needs its own.")
    if name in admitted and not request.is_signed_by(admitted[name]):
        raise InputError(
            f"{name} is a client already, and its key has not signed {path}. If it has lost that "
            "key, revoke it first. Another institution must choose another --name."
        )
