"""Renewing certificates, rotating keys and replacing the authority, in a folder that exists."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from cryptography.hazmat.primitives.serialization import Encoding

from fedsift.deployment import credentials
from fedsift.deployment.enrolment import announce_request, read_invitation, write_request
from fedsift.deployment.expiry import expiry_dates, expiry_warnings
from fedsift.deployment.fingerprints import authority_fingerprints, node_fingerprint, read_node_key
from fedsift.deployment.folders import (
    CLOSED_FILE,
    OPERATOR_LOCK,
    ClientFolder,
    CoordinatorFolder,
    party_in,
    place,
)
from fedsift.deployment.keys import (
    Authority,
    certified_key,
    node_key_pair,
    read_authority,
    read_certificates,
)
from fedsift.deployment.provisioning import name_problems
from fedsift_base.errors import InputError, raise_all
from fedsift_base.events import log
from fedsift_base.files import locked, write_errors

RESTART = "Start the client again: `docker compose restart`, or `fedsift serve`."


def provision_renew(
    *,
    dir: str | Path,
    new_authority: bool = False,
    invitation: str | Path | None = None,
    fingerprint: str | None = None,
    switch: bool = False,
) -> Path | None:
    """Renew the coordinator's keys and certificates, or make a client's next key.

    A running coordinator takes them up at once, and its clients change nothing. Returns the file
    to send to the other side, if there is one: a client's request, or a new invitation.

    Args:
        dir: The coordinator's folder, or a client's.
        new_authority: At the coordinator, make the next authority, and an invitation with both.
        invitation: At a client, trust the authorities in this file, and no others.
        fingerprint: That of the invitation's new authority, as the operator read it out.
        switch: Put the next authority to use, once all clients trust it; or a client's next key,
            once the operator has approved it.

    Example:
        fedsift.provision_renew(dir="fed")
    """
    party = party_in(Path(dir))
    if new_authority + switch + (invitation is not None) > 1:
        raise InputError("--new-authority, --invitation and --switch are steps. Take one.")
    if fingerprint is not None and invitation is None:
        raise InputError("--fingerprint is that of an invitation's authority. Pass --invitation.")
    if isinstance(party, CoordinatorFolder):
        if invitation is not None:
            raise InputError(f"--invitation is for a client's folder, and {dir} is not one.")
        # That command holds the operator's present key, and would lose sight of its run.
        with locked(party.runs / OPERATOR_LOCK, "A run is going on. Renew once it has ended."):
            if new_authority:
                return _add_authority(party)
            return _switch_authority(party) if switch else _renew_certificates(party)
    if new_authority:
        raise InputError(f"--new-authority is for the coordinator, and {dir} is a client's folder.")
    name = party.settings().name
    raise_all(name_problems([name]))
    if invitation is not None:
        return _trust(party, name, Path(invitation), fingerprint)
    return _switch_key(party) if switch else _request_next_key(party, name)


def _renew_certificates(folder: CoordinatorFolder) -> Path | None:
    replace = "replace the authority, with --new-authority and then --switch"
    if not folder.authority_key.exists():
        raise InputError(
            f"{folder.authority_key} is missing. Put it back if you keep it elsewhere. If it is "
            f"lost, or an earlier fedsift made this folder and kept none, {replace}."
        )
    authority = read_authority(folder.authority_key)
    if authority.certificate not in credentials.invitation_to(folder).authorities.encode():
        raise InputError(
            f"{folder.authority_key} is not the authority that the clients trust. Put that one "
            f"back, or {replace}."
        )
    if authority.expiry < datetime.now(UTC):
        raise InputError(f"The authority expired on {authority.expiry:%Y-%m-%d}. So {replace}.")
    _issue(folder, authority)
    log.info("The clients need change nothing.")
    for warning in expiry_warnings(folder):
        log.warning("%s", warning)
    return None


def _issue(folder: CoordinatorFolder, authority: Authority) -> None:
    credentials.issue(folder, authority)
    until = f"{expiry_dates(folder)['server']:%Y-%m-%d}"
    log.info("The server and the operator have new keys, certified until %s.", until)


def _add_authority(folder: CoordinatorFolder) -> Path:
    in_use = read_certificates(folder.authority)[0].public_bytes(Encoding.PEM)
    if not folder.inner_tls.exists():
        credentials.issue_inner(folder)
    if not folder.next_authority_key.exists():
        place(folder.next_authority_key, Authority().pem, CLOSED_FILE)
    credentials.trust(folder, in_use + read_authority(folder.next_authority_key).certificate)
    log.info("Send %s to each client, for `renew --invitation`.", folder.invitation)
    new = authority_fingerprints(folder)[-1]
    log.info("Read out to them the new authority's fingerprint: %s", new)
    log.info("The present one stays in use. Once all trust the new one, renew with --switch.")
    return folder.invitation


def _switch_authority(folder: CoordinatorFolder) -> Path:
    if not folder.next_authority_key.exists():
        raise InputError("There is no next authority to switch to. Make one with --new-authority.")
    authority, old = read_authority(folder.next_authority_key), read_certificates(folder.authority)
    credentials.retire(folder, certified_key(old[0]))
    _issue(folder, authority)
    credentials.trust(folder, authority.certificate)
    with write_errors(folder.authority_key):  # last, so that a broken-off switch can be repeated
        folder.next_authority_key.replace(folder.authority_key)
    log.info("The new authority is in use. With %s, clients drop the old.", folder.invitation)
    return folder.invitation


def _trust(folder: ClientFolder, name: str, path: Path, fingerprint: str | None) -> Path | None:
    known: list[str] = []
    with suppress(InputError):  # this also mends a damaged ca.crt
        known = authority_fingerprints(folder)
    invited = read_invitation(path, fingerprint, known)
    place(folder.authority, invited.authorities.encode())
    if folder.next_key.exists():
        _request_next_key(folder, name)
    elif keys := _usable_key(folder):
        write_request(folder, name, *keys)
    log.info("This client now trusts %s", " and ".join(invited.fingerprints()))
    if (address := f"{invited.host}:{invited.port}") != folder.settings().coordinator:
        log.warning(
            "The invitation is to %s. To go there, set `coordinator` in %s.",
            *(address, folder.settings_file),
        )
    log.info(RESTART)
    return None


def _request_next_key(folder: ClientFolder, name: str) -> Path:
    if not folder.next_key.exists():  # one that exists may have been approved already
        place(folder.next_key, node_key_pair()[0], CLOSED_FILE)
    key = read_node_key(folder.next_key)
    write_request(folder, name, key, *_usable_key(folder))
    announce_request(folder, name, key)
    log.info("The present key stays in use. Once this one is approved, renew with --switch.")
    return folder.request(name)


def _switch_key(folder: ClientFolder) -> Path | None:
    if not folder.next_key.exists():
        raise InputError("There is no next key to switch to. Make one: renew without --switch.")
    place(folder.key, read_node_key(folder.next_key))
    with write_errors(folder.next_key):
        folder.next_key.unlink()
    log.info("This client's key is now %s", node_fingerprint(folder.key))
    log.info(RESTART)
    return None


def _usable_key(folder: ClientFolder) -> list[bytes]:
    """Its present key, unless that is lost."""
    try:
        return [read_node_key(folder.key)]
    except InputError:
        return []
