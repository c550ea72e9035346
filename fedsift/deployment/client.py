"""Serving a client's folder: a SuperNode, and an executor that runs only pinned bundles."""

import os
import secrets
import subprocess
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import httpx
import tomli_w

from fed_protocol.transport.stream.notices import SERVED_VARIABLE, ErrorSent, RoundAsked
from fedsift.deployment import flower_private
from fedsift.deployment.about import unpinned
from fedsift.deployment.connecting import Route
from fedsift.deployment.expiry import ExpiryWatch
from fedsift.deployment.faults import check_keys
from fedsift.deployment.folders import LOOPBACK, ClientConfig, ClientFolder
from fedsift.deployment.journal import Journal
from fedsift.deployment.proxies import Proxy, proxy_for, routed
from fedsift.deployment.services import Service, relay_output, supervise, workplace
from fedsift.deployment.watching import Watcher
from fedsift.simulation.superlink import free_port
from fedsift_base.events import log, receive
from fedsift_base.files import locked, write_whole
from noisy_data.storage.shard import open_shard

PRIVACY = "privacy"  # in `state`; it holds the ledger
# gRPC would log each failed dial, twice a second.
SERVED = {SERVED_VARIABLE: "1", "GRPC_VERBOSITY": os.environ.get("GRPC_VERBOSITY", "NONE")}


class SuperNode(Service):
    """It is started only once the way to the coordinator is clear."""

    def __init__(
        self,
        folder: ClientFolder,
        address: str,
        proxy: Proxy | None,
        flags: list[str],
        environment: dict[str, str],
        journal: Journal,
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
        self._address, self._proxy = address, proxy
        self._id_file = folder.state / "node-id"
        self._journal = journal
        self._watcher = Watcher(folder, journal)
        self._is_answered = True

    @property
    def is_in_contact(self) -> bool:
        return self.is_running and self.is_connected and self._is_answered

    @property
    def may_start(self) -> bool:
        return self._watcher.is_clear

    def stop(self) -> None:
        super().stop()
        self._watcher.doubt()

    def before_start(self) -> None:
        self.sign_off()

    def sign_off(self) -> None:
        self.is_connected = False
        with suppress(OSError, ValueError):  # it has never been connected
            node = int(self._id_file.read_text())
            keys = self._folder.authority, self._folder.key
            flower_private.sign_off(self._address, *keys, node, self._proxy)

    def on_line(self, line: str) -> None:
        """Of the SuperNode's output, or the ClientApp's."""
        match receive(line):
            case flower_private.NodeConnected(node=node):
                self.is_connected = self._is_answered = True
                self._watcher.connected()
                with suppress(OSError):
                    write_whole(self._id_file, str(node).encode())
            case flower_private.Contact(is_answered=is_answered):
                self._is_answered = is_answered
                if not is_answered:
                    self._watcher.doubt()
                elif self.is_connected:
                    self._watcher.connected()
            case flower_private.NodeRefused():
                self._watcher.refused()
            case flower_private.RunBegun():
                self._journal.note(round=None)
            case RoundAsked(round=number):
                self._journal.note(round=number)
            case ErrorSent(reason=reason):
                log.warning("Told the coordinator that this client %s.", reason.rstrip("."))
            case _:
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
        self._app: subprocess.Popen[str] | None = None

    @property
    def is_working(self) -> bool:
        return self._app is not None and self._app.poll() is None

    @property
    def has_crashed(self) -> bool:
        return self._app is not None and (self._app.poll() or 0) < 0

    def take_task(self, on_line: Callable[[str], None]) -> None:
        if self.is_working:
            return
        with suppress(httpx.HTTPError):  # the SuperNode is starting again
            if task := self._tasks.next():
                self._start_or_refuse(*task, on_line)

    def stop(self) -> None:
        if self._app:
            self._app.kill()
            self._app.wait()
        self._app = None

    def _start_or_refuse(self, token: str, bundle: str, on_line: Callable[[str], None]) -> None:
        if bundle not in self._bundles:
            log.warning("%s", unpinned(bundle))
            self._tasks.refuse(token, f"has not pinned the bundle {bundle} in its client.toml")
            return
        self._token_file.write_text(token)
        command = ["flwr-clientapp", "--runtime-api-address", self._address, "--insecure"]
        self._app = subprocess.Popen(
            [*command, "--token-file", self._token_file, "--parent-pid", str(os.getpid())],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        relay_output(self._app, on_line)


def serve_client(folder: ClientFolder, shard: Path) -> None:
    settings = folder.settings()
    check_keys(folder)
    route = Route.of(folder)
    proxy = proxy_for(route.host, route.port)
    size = open_shard(shard).manifest.size
    log.info("Serving %s, with %d samples, to %s.", settings.name, size, settings.coordinator)
    installed = flower_private.build_bundle().hash_str
    pinned = "pinned" if installed in settings.bundles else "not pinned"
    log.info("The bundle of the fedsift installed here is %s (%s).", installed, pinned)
    with (
        locked(folder.state / "lock", f"{folder.path} is being served."),
        workplace(folder.config) as (scratch, environment),
    ):
        environment = routed(environment, proxy) | SERVED
        journal = Journal(folder.state)
        journal.note(shard=shard.resolve())
        port, node_config = free_port(), scratch / "node.toml"
        node_config.write_text(tomli_w.dumps(_node_config(folder, settings, shard)), "utf-8")
        executor = PinnedExecutor(settings.bundles, f"{LOOPBACK}:{port}", scratch, environment)
        flags = [
            *("--host", LOOPBACK, "--port", str(port), "--node-config", str(node_config)),
            *("--superexec-auth-secret-file", str(executor.secret_file)),
        ]
        node = SuperNode(folder, settings.coordinator, proxy, flags, environment, journal)

        expiry = ExpiryWatch(folder)

        def work() -> bool:
            expiry.tick()
            # Either would wait a minute for the other's dead process, so they restart together.
            if executor.has_crashed or not node.is_running:
                executor.stop()
                if node.is_running:
                    node.stop()
            elif node.is_connected:
                executor.take_task(node.on_line)
            journal.note(working=executor.is_working)
            return node.is_in_contact

        try:
            supervise([node], work, journal)
        finally:
            executor.stop()
            node.sign_off()


def _node_config(folder: ClientFolder, settings: ClientConfig, shard: Path) -> dict[str, object]:
    plain = {"name", "allow_gradients", "min_chunk", "device"}
    plain |= {"require_secure_aggregation", "min_group", "epsilon", "delta"}
    return {
        **settings.model_dump(include=plain, exclude_none=True),
        "peers": ",".join(f"{name}={key}" for name, key in settings.peers.items()),
        "signing-key": str(folder.key),
        "privacy-dir": str(folder.state / PRIVACY),
        "shard": str(shard.resolve()),
        "state-dir": str(folder.state / "runs"),
        "allow-imports": ",".join(settings.allow_imports),
        "refuse-operations": ",".join(settings.refuse_operations),
        "backbones": "\n".join(folder.backbones()),
        "stream": settings.coordinator,
        "root-certificates": str(folder.authority),
    }
