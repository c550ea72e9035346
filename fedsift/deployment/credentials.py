"""Writing the coordinator's keys and certificates into its folder, which may be being served."""

from fed_protocol.identity import fingerprint
from fedsift.deployment.folders import (
    CLOSED_FILE,
    LOOPBACK,
    READABLE,
    CoordinatorFolder,
    TlsFiles,
    place,
    set_modes,
)
from fedsift.deployment.keys import NO_EXPIRY, Authority, new_authority
from fedsift.deployment.letters import Invitation
from fedsift_base.errors import InputError
from fedsift_base.files import read_errors, staged_folder, write_file

LOCAL_HOSTS = ("localhost", LOOPBACK)


def issue(folder: CoordinatorFolder, authority: Authority) -> None:
    """Give the server and the operator a new key each, with its certificate."""
    server = authority.for_server([folder.manifest().host, *LOCAL_HOSTS])
    operator = authority.for_operator()
    place(folder.key, server.key)
    place(folder.certificate, server.certificate)
    place(folder.operator, operator.certificate + operator.key, CLOSED_FILE)
    place(folder.operator_certificate, operator.certificate)


def issue_inner(folder: CoordinatorFolder) -> None:
    """No client trusts this authority. It signs one certificate, and its key is not kept."""
    authority = Authority(new_authority(NO_EXPIRY))
    server = authority.for_server([*LOCAL_HOSTS, "superlink"], NO_EXPIRY)
    with staged_folder(folder.inner_tls) as staging:
        files = TlsFiles.within(staging)
        files.authority.write_bytes(authority.certificate)
        files.certificate.write_bytes(server.certificate)
        files.key.write_bytes(server.key)
        set_modes(staging, READABLE)


def trust(folder: CoordinatorFolder, authorities: bytes) -> None:
    """The one in use comes first."""
    place(folder.authority, authorities)
    place(folder.invitation, invitation_to(folder).text())


def invitation_to(folder: CoordinatorFolder) -> Invitation:
    manifest = folder.manifest()
    with read_errors(folder.authority):
        authorities = folder.authority.read_text(errors="replace")
    try:
        return Invitation(host=manifest.host, port=manifest.port, authorities=authorities)
    except ValueError as error:
        raise InputError(
            f"ca.crt, or the host in {manifest.FILE}, is damaged. Restore it in {folder.config}."
        ) from error


def retire(folder: CoordinatorFolder, public_pem: bytes) -> None:
    try:
        name = fingerprint(public_pem)
    except ValueError:  # a damaged key cannot come back
        return
    write_file(folder.retired / f"{name}.pub", public_pem)


def retired(folder: CoordinatorFolder) -> set[str]:
    return {path.stem for path in folder.retired.glob("*.pub")}
