"""Serving a client's folder: a SuperNode, and an executor that runs only pinned bundles."""

import os
import secrets
import ssl
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import tomli_w
from cryptography.hazmat.primitives.serialization import load_ssh_private_key

from fedsift.deployment import flower_private
from fedsift.deployment.folders import LOOPBACK, ClientConfig, ClientFolder
from fedsift.deployment.services import Service, supervise, workplace
from fedsift.simulation.superlink import free_port
from fedsift_base.errors import InputError
from fedsift_base.events import log, receive
from fedsift_base.files import locked, write_whole
from noisy_data.storage.shard import open_shard


class SuperNode(Service):
    def __init__(
        self, folder: ClientFolder, address: str, flags: list[str], environment: dict[str, str]
    ) -> None:
        command = [
            *flower_private.SUPERNODE,
            "--superlink",
            address,
            "--isolation",
            "process",
            *flags,
        ]
        command += ["--root-certificates", str(folder.authority)]
        command += ["--auth-supernode-private-key", str(folder.key)]
        super().__init__(command, environment)
        self.is_connected = False
        self._name = flower_private.SUPERNODE[-1]
        self._folder = folder
        self._address = address
        self._id_file = folder.state / "node-id"

    def before_start(self) -> None:
        self.sign_off()

    def sign_off(self) -> None:
        self.is_connected = False
        with suppress(OSError, ValueError):  # it has never been connected
            node = int(self._id_file.read_text())
            flower_private.sign_off(self._address, self._folder.authority, self._folder.key, node)

    def on_line(self, line: str) -> None:
        if isinstance(event := receive(line), flower_private.NodeConnected):
            self.is_connected = True
            with suppress(OSError):
                write_whole(self._id_file, str(event.node).encode())
        else:
            super().on_line(line)


class PinnedExecutor:
    """Stands in for Flower's SuperExec, which runs whatever code the coordinator sends."""

    def __init__(
        self, bundles: list[str], address: str, scratch: Path, environment: dict[str, str]
    ) -> None:
        secret = secrets.token_hex(32).encode()
        self.secret_file = scratch / "executor.secret"
        self.secret_file.write_bytes(secret)
        self._tasks = flower_private.NodeTasks(address, secret)
        self._bundles = bundles
        self._address = address
        self._token_file = scratch / "task.token"
        self._environment = environment
        self._app: subprocess.Popen[bytes] | None = None

    @property
    def has_crashed(self) -> bool:
        return self._app is not None and (self._app.poll() or 0) < 0

    def take_task(self) -> None:
        if self._app and self._app.poll() is None:
            return
        with suppress(httpx.HTTPError):  # the SuperNode is starting again
            if task := self._tasks.next():
                self._start_or_refuse(*task)

    def stop(self) -> None:
        if self._app:
            self._app.kill()
            self._app.wait()
        self._app = None

    def _start_or_refuse(self, token: str, bundle: str) -> None:
        if bundle not in self._bundles:
            log.warning("Refused the bundle %s: client.toml does not list it.", bundle)
            self._tasks.refuse(token, f"has not pinned the bundle {bundle} in its client.toml")
            return
        self._token_file.write_text(token)
        command = ["flwr-clientapp", "--runtime-api-address", self._address, "--insecure"]
        self._app = subprocess.Popen(
            [*command, "--token-file", self._token_file, "--parent-pid", str(os.getpid())],
            env=self._environment,
            stdin=subprocess.DEVNULL,
        )


def serve_client(folder: ClientFolder, shard: Path) -> None:
    settings = folder.settings()
    _check_keys(folder)
    size = open_shard(shard).manifest.size
    log.info("Serving %s, with %d samples, to %s.", settings.name, size, settings.coordinator)
    installed = flower_private.build_bundle().hash_str
    pinned = "pinned" if installed in settings.bundles else "not pinned"
    log.info("The bundle of the fedsift installed here is %s (%s).", installed, pinned)
    with (
        locked(folder.state / "lock", f"{folder.path} is being served."),
        workplace(folder.config) as (scratch, environment),
    ):
        port, node_config = free_port(), scratch / "node.toml"
        node_config.write_text(tomli_w.dumps(_node_config(folder, settings, shard)), "utf-8")
        executor = PinnedExecutor(settings.bundles, f"{LOOPBACK}:{port}", scratch, environment)
        flags = [
            *("--host", LOOPBACK, "--port", str(port), "--node-config", str(node_config)),
            *("--superexec-auth-secret-file", str(executor.secret_file)),
        ]
        node = SuperNode(folder, settings.coordinator, flags, environment)

        def work() -> bool:
            # Either would wait a minute for the other's dead process, so they restart together.
            if executor.has_crashed or not node.is_running:
                executor.stop()
                if node.is_running:
                    node.stop()
            elif node.is_connected:
                executor.take_task()
            return node.is_connected

        try:
            supervise([node], work)
        finally:
            executor.stop()
            node.sign_off()


def _check_keys(folder: ClientFolder) -> None:
    try:
        ssl.create_default_context(cafile=folder.authority)
        load_ssh_private_key(folder.key.read_bytes(), None)
    except (OSError, ValueError) as error:
        raise InputError(
            f"ca.crt or node.key in {folder.config} is missing or damaged. Unpack the folder again."
        ) from error


def _node_config(folder: ClientFolder, settings: ClientConfig, shard: Path) -> dict[str, object]:
    plain = {"name", "allow_gradients", "min_chunk", "device"}
    plain |= {"require_secure_aggregation", "min_group", "epsilon", "delta"}
    return {
        **settings.model_dump(include=plain, exclude_none=True),
        "peers": ",".join(f"{name}={key}" for name, key in settings.peers.items()),
        "signing-key": str(folder.key),
        "privacy-dir": str(folder.state / "privacy"),
        "shard": str(shard.resolve()),
        "state-dir": str(folder.state / "runs"),
        "allow-imports": ",".join(settings.allow_imports),
        "refuse-operations": ",".join(settings.refuse_operations),
        "backbones": "\n".join(folder.backbones()),
        "stream": settings.coordinator,
        "root-certificates": str(folder.authority),
    }
