"""Making each party's folder, and adding or revoking a client."""

import re
import secrets
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fedsift.deployment import credentials, folders
from fedsift.deployment.fingerprints import authority_fingerprints
from fedsift.deployment.flower_private import build_bundle
from fedsift.deployment.folders import (
    CLOSED,
    CLOSED_FILE,
    WRITABLE,
    ClientFolder,
    CoordinatorFolder,
    CoordinatorManifest,
    place,
    set_modes,
)
from fedsift.deployment.image_context import docker_file, write_image_context
from fedsift.deployment.keys import Authority, node_key_pair
from fedsift.deployment.letters import Invitation
from fedsift_base.errors import InputError, raise_all, unknown
from fedsift_base.events import log
from fedsift_base.files import staged_folder, write_errors

DEFAULT_PORT = 8443
PORTS = 4
ADDRESS = re.compile(rf"({folders.HOST})(?::([0-9]{{1,5}}))?")

CLIENT_TOML = Path(__file__).with_name("templates") / "client.toml"


def provision_init(
    *, host: str, clients: str | Sequence[str] | None = None, out: str | Path
) -> Path:
    """Write the coordinator's folder, with an invitation for the institutions, and return `out`.

    Args:
        host: Where clients reach the coordinator: `NAME`, or `NAME:PORT` if that is not 8443.
        clients: Those whose keys and folders to make here too, as a list or with commas between.
            You could pose as any of them, so other institutions use `provision_request` instead.
        out: A new or empty folder. It gets `coordinator/` and `clients/NAME/`.

    Example:
        fedsift.provision_init(host="hub.example.org", out="fed")
    """
    out = Path(out).resolve()
    listed = clients.split(",") if isinstance(clients, str) else clients
    names = [name.strip() for name in listed or ()]
    problems = name_problems(names)
    address = ADDRESS.fullmatch(host.lower())
    port = int(address[2] or DEFAULT_PORT) if address else DEFAULT_PORT
    if not address or not 1 <= port <= 65536 - PORTS:
        problems.append(
            f"--host must be a DNS name or an IPv4 address, with :PORT if that is not "
            f"{DEFAULT_PORT}, but got '{host}'."
        )
    raise_all([*problems, *destination_problems(out)])
    assert address is not None
    inner = {"control_port": port + 1, "superlink_port": port + 2, "stream_port": port + 3}
    manifest = CoordinatorManifest(host=address[1], port=port, **inner)
    with staged_folder(out) as staging:
        staging.chmod(CLOSED)
        coordinator = CoordinatorFolder(staging / folders.COORDINATOR)
        _write_coordinator(coordinator, manifest)
        for name in names:
            _add(coordinator, name, staging / folders.CLIENTS / name)
    written = CoordinatorFolder(out / folders.COORDINATOR)
    log.info("Send %s to each institution that makes its own key.", written.invitation)
    log.info("Read out to them the authority's fingerprint: %s", *authority_fingerprints(written))
    return out


def provision_add(client: str, *, dir: str | Path) -> Path:
    """Write a new client's folder, and return it. A running coordinator admits it at once.

    Args:
        client: Its name: small letters, digits, - and _.
        dir: What `provision_init` had as `out`.

    Example:
        folder = fedsift.provision_add("east", dir="fed")
    """
    coordinator = coordinator_in(Path(dir))
    raise_all(name_problems([client]))
    folder = coordinator.path.parent / folders.CLIENTS / client
    if client in coordinator.public_keys():
        raise InputError(f"{client} is a client already. To replace its key, revoke it first.")
    if folder.exists():
        raise InputError(f"{folder} is left from an earlier key. Move it away first.")
    _add(coordinator, client, folder)
    return folder


def provision_revoke(client: str, *, dir: str | Path) -> None:
    """Withdraw a client's key. A running coordinator shuts it out, even during a run.

    Args:
        client: Its name.
        dir: What `provision_init` had as `out`.

    Example:
        fedsift.provision_revoke("east", dir="fed")
    """
    coordinator = coordinator_in(Path(dir))
    if client not in (known := coordinator.public_keys()):
        raise unknown("client", client, known)
    credentials.retire(coordinator, known[client])
    with write_errors(coordinator.roster):
        (coordinator.roster / f"{client}.pub").unlink()


def coordinator_in(folder: Path) -> CoordinatorFolder:
    if coordinator := CoordinatorFolder.find(folder):
        return coordinator
    raise InputError(f"{folder} holds no deployment. Pass what `provision init` had as --out.")


def destination_problems(out: Path) -> list[str]:
    with write_errors(out):
        is_free = not out.exists() or (out.is_dir() and not any(out.iterdir()))
    taken = f"{out} is not empty, and keys are never replaced. Choose another --out."
    return [] if is_free else [taken]


def name_problems(names: Sequence[str]) -> list[str]:
    problems = []
    for name, count in Counter(names).items():
        if not re.fullmatch(folders.CLIENT_NAME, name):
            problems.append(
                f"'{name}' cannot name a client. Use up to 63 small letters, digits, - and _, "
                "starting with a letter or a digit."
            )
        elif name == "server":  # metrics.jsonl reports the method's own numbers under this name
            problems.append("'server' is taken. Choose another name for that client.")
        elif count > 1:
            problems.append(f"The client {name} is named twice.")
    return problems


def write_client(staging: Path, name: str, invitation: Invitation, key: bytes) -> None:
    staging.chmod(CLOSED)
    folder = ClientFolder(staging)
    folder.config.mkdir()
    folder.key.write_bytes(key)
    folder.authority.write_text(invitation.authorities)
    values = {"name": name, "format": folders.CLIENT_FORMAT, "bundle": build_bundle().hash_str}
    values |= invitation.model_dump(include={"host", "port"})
    _fill_in(CLIENT_TOML, values, folder.settings_file)
    _fill_in(docker_file("client.yaml"), values, staging / "compose.yaml")
    _fill_in(docker_file("client.gpu.yaml"), values, staging / "compose.gpu.yaml")
    write_image_context(staging / "image")
    set_modes(staging)


def _write_coordinator(folder: CoordinatorFolder, manifest: CoordinatorManifest) -> None:
    for path in (folder.roster, folder.runs, folder.test):
        path.mkdir(parents=True)
    folder.executor_secret.write_text(secrets.token_hex(32))
    manifest.write(folder.config)
    values = {**manifest.model_dump(), "interface": manifest.interface}
    _fill_in(docker_file("coordinator.yaml"), values, folder.path / "compose.yaml")
    write_image_context(folder.path / "image")
    set_modes(folder.path)
    folder.runs.chmod(WRITABLE)
    authority = Authority()
    place(folder.authority_key, authority.pem, CLOSED_FILE)
    credentials.trust(folder, authority.certificate)
    credentials.issue(folder, authority)
    credentials.issue_inner(folder)


def _add(coordinator: CoordinatorFolder, name: str, path: Path) -> None:
    private, public = node_key_pair()
    with staged_folder(path) as staging:
        write_client(staging, name, credentials.invitation_to(coordinator), private)
        place(coordinator.roster / f"{name}.pub", public)


def _fill_in(template: Path, values: dict[str, object], out: Path) -> None:
    out.write_text(re.sub(r"@(\w+)@", lambda key: str(values[key[1]]), template.read_text()))
