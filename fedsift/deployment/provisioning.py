"""Making each party's folder, and adding or revoking a client."""

import re
import secrets
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from fedsift.deployment import folders
from fedsift.deployment.flower_private import build_bundle
from fedsift.deployment.folders import ClientFolder, CoordinatorFolder, CoordinatorManifest
from fedsift.deployment.image_context import docker_file, write_image_context
from fedsift.deployment.keys import Authority, node_key_pair
from fedsift_base.errors import InputError, raise_all, unknown
from fedsift_base.files import (
    staged_folder,
    write_errors,
    write_whole,
)

DEFAULT_PORT = 8443
PORTS = 4
CLIENT_NAME = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
ADDRESS = re.compile(r"((?!-)[a-z0-9-]{1,63}(?:\.[a-z0-9-]{1,63})*)(?::([0-9]{1,5}))?")
INNER_HOSTS = ("localhost", folders.LOOPBACK, "superlink")
# A party's folder is closed to other users. What lies in it must be open to its containers' user.
CLOSED, READABLE, WRITABLE, READABLE_FILE = 0o700, 0o755, 0o777, 0o644

CLIENT_TOML = Path(__file__).with_name("templates") / "client.toml"


def provision_init(*, host: str, clients: str | Sequence[str], out: str | Path) -> Path:
    """Write the keys and a folder for the coordinator and for each client, and return `out`.

    Args:
        host: Where clients reach the coordinator: `NAME`, or `NAME:PORT` if that is not 8443.
        clients: Their names, as a list or with commas between.
        out: A new or empty folder. It gets `coordinator/` and `clients/NAME/`.

    Example:
        fedsift.provision_init(host="hub.example.org", clients=["north", "south"], out="fed")
    """
    out = Path(out).resolve()
    names = [n.strip() for n in (clients.split(",") if isinstance(clients, str) else clients)]
    problems = _name_problems(names)
    address = ADDRESS.fullmatch(host.lower())
    port = int(address[2] or DEFAULT_PORT) if address else DEFAULT_PORT
    if not address or not 1 <= port <= 65536 - PORTS:
        problems.append(
            f"--host must be a DNS name or an IPv4 address, with :PORT if that is not "
            f"{DEFAULT_PORT}, but got '{host}'."
        )
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        problems.append(f"{out} is not empty, and keys are never replaced. Choose another --out.")
    raise_all(problems)
    assert address is not None
    inner = {"control_port": port + 1, "superlink_port": port + 2, "stream_port": port + 3}
    manifest = CoordinatorManifest(host=address[1], port=port, **inner)
    with staged_folder(out) as staging:
        staging.chmod(CLOSED)
        coordinator = CoordinatorFolder(staging / folders.COORDINATOR)
        _write_coordinator(coordinator, manifest)
        for name in names:
            _add(coordinator, name, staging / folders.CLIENTS / name)
    return out


def provision_add(client: str, *, dir: str | Path) -> Path:
    """Write a new client's folder, and return it. A running coordinator admits it at once.

    Args:
        client: Its name: small letters, digits, - and _.
        dir: What `provision_init` had as `out`.

    Example:
        folder = fedsift.provision_add("east", dir="fed")
    """
    coordinator = _coordinator_in(Path(dir))
    raise_all(_name_problems([client]))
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
    coordinator = _coordinator_in(Path(dir))
    if client not in (known := coordinator.public_keys()):
        raise unknown("client", client, known)
    with write_errors(coordinator.roster):
        (coordinator.roster / f"{client}.pub").unlink()


def _coordinator_in(folder: Path) -> CoordinatorFolder:
    if coordinator := CoordinatorFolder.find(folder):
        return coordinator
    raise InputError(f"{folder} holds no deployment. Pass what `provision init` had as --out.")


def _name_problems(names: Sequence[str]) -> list[str]:
    problems = [] if names else ["--clients must name at least one client."]
    for name, count in Counter(names).items():
        if not CLIENT_NAME.fullmatch(name):
            problems.append(
                f"'{name}' cannot name a client. Use up to 63 small letters, digits, - and _, "
                "starting with a letter or a digit."
            )
        elif name == "server":  # metrics.jsonl reports the method's own numbers under this name
            problems.append("'server' is taken. Choose another name for that client.")
        elif count > 1:
            problems.append(f"The client {name} is named twice.")
    return problems


def _write_coordinator(folder: CoordinatorFolder, manifest: CoordinatorManifest) -> None:
    for path in (folder.roster, folder.runs, folder.test):
        path.mkdir(parents=True)
    authority = Authority()
    server, operator = authority.for_server([manifest.host, *INNER_HOSTS]), authority.for_operator()
    folder.authority.write_bytes(authority.certificate)
    folder.certificate.write_bytes(server.certificate)
    folder.key.write_bytes(server.key)
    folder.operator.write_bytes(operator.certificate + operator.key)
    folder.executor_secret.write_text(secrets.token_hex(32))
    manifest.write(folder.config)
    values = {**manifest.model_dump(), "interface": manifest.interface}
    _fill_in(docker_file("coordinator.yaml"), values, folder.path / "compose.yaml")
    write_image_context(folder.path / "image")
    _set_modes(folder.path)
    folder.runs.chmod(WRITABLE)
    folder.operator.chmod(0o600)


def _add(coordinator: CoordinatorFolder, name: str, path: Path) -> None:
    manifest, (private, public) = coordinator.manifest(), node_key_pair()
    with staged_folder(path) as staging:
        staging.chmod(CLOSED)
        folder = ClientFolder(staging)
        folder.config.mkdir()
        folder.key.write_bytes(private)
        shutil.copyfile(coordinator.authority, folder.authority)
        values = {"name": name, "format": folders.CLIENT_FORMAT, "bundle": build_bundle().hash_str}
        values |= manifest.model_dump(include={"host", "port"})
        _fill_in(CLIENT_TOML, values, folder.settings_file)
        _fill_in(docker_file("client.yaml"), values, staging / "compose.yaml")
        _fill_in(docker_file("client.gpu.yaml"), values, staging / "compose.gpu.yaml")
        write_image_context(staging / "image")
        _set_modes(staging)
        write_whole(coordinator.roster / f"{name}.pub", public)
        (coordinator.roster / f"{name}.pub").chmod(READABLE_FILE)


def _fill_in(template: Path, values: dict[str, object], out: Path) -> None:
    out.write_text(re.sub(r"@(\w+)@", lambda key: str(values[key[1]]), template.read_text()))


def _set_modes(folder: Path) -> None:
    for path in folder.rglob("*"):
        path.chmod(READABLE if path.is_dir() else READABLE_FILE)
    folder.chmod(CLOSED)
