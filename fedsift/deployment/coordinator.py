"""Serving the coordinator's folder: SuperLink, ServerApp executor and proxy."""

import os
import re
import shutil
import socket
import subprocess
from contextlib import ExitStack, suppress
from pathlib import Path

import httpx
from cryptography.hazmat.primitives.hashes import SHA1
from jinja2 import Template

from fed_protocol.transport.stream.connection import ROUTE
from fedsift.deployment.about import ABOUT_ROUTE, About
from fedsift.deployment.expiry import ExpiryWatch
from fedsift.deployment.flower_private import Control
from fedsift.deployment.folders import LOOPBACK, CoordinatorFolder
from fedsift.deployment.journal import Journal
from fedsift.deployment.keys import read_certificates
from fedsift.deployment.services import Service, supervise, workplace
from fedsift.simulation.superlink import is_listening
from fedsift_base.errors import InputError, unknown
from fedsift_base.events import log
from fedsift_base.files import locked, read_errors, write_whole
from server_app.clients.site import SITE_VARIABLE, Site

PART_VARIABLE = "FEDSIFT_PART"  # set by the compose file, whose services have these names
PARTS = SUPERLINK, EXECUTOR, PROXY = "superlink", "executor", "proxy"
EVERYWHERE = "0.0.0.0"
RELOAD_PATIENCE = 10  # ticks
NGINX_TEMPLATE = Path(__file__).with_name("templates") / "nginx.conf.jinja"


class Registrar:
    """Makes the SuperLink's list of nodes follow the folder of public keys."""

    def __init__(self, folder: CoordinatorFolder) -> None:
        self._folder = folder
        address = f"{LOOPBACK}:{folder.manifest().superlink_port}"
        self._control = Control(address, folder.inner().authority)
        self._done: dict[str, bytes] | None = None

    def catch_up(self) -> bool:
        try:
            if (keys := self._folder.public_keys()) != self._done:
                self._apply(keys)
                self._done = keys
        except (OSError, httpx.HTTPError):  # the SuperLink is starting, or a key has just gone
            return False
        return True

    def _apply(self, keys: dict[str, bytes]) -> None:
        registered = {node.public_key: node.node_id for node in self._control.registered()}
        for key in registered.keys() - keys.values():
            self._control.unregister(registered[key])
        for name in (name for name, key in keys.items() if key not in registered):
            try:
                self._control.register(name, keys[name])
            except httpx.HTTPStatusError:
                log.warning(
                    "The key of %s is damaged or revoked. Revoke it, and admit a new one.", name
                )
        log.info("Registered clients: %s.", ", ".join(keys) or "none")


class Gates:
    """nginx before the SuperLink, which would let anyone who reaches it start a run."""

    def __init__(
        self,
        folder: CoordinatorFolder,
        scratch: Path,
        interfaces: dict[str, str],
        superlink: str,
        executor: str,
    ) -> None:
        """`interfaces` says where to listen `for_clients`, `for_operator` or both."""
        needs_names = "for_clients" in interfaces and superlink != LOOPBACK
        self._folder = folder
        self._file = scratch / "nginx.conf"
        self._values = interfaces | {
            "manifest": folder.manifest(),
            "certificate": _quoted(folder.certificate),
            "key": _quoted(folder.key),
            "authority": _quoted(folder.authority),
            "inner_authority": _quoted(folder.inner().authority),
            "superlink": superlink,
            "executor": executor,
            "stream_route": ROUTE,
            "about_route": ABOUT_ROUTE,
            "about": "for_clients" in interfaces and About.installed().model_dump_json(),
            "name_server": needs_names and _name_server(),
        }
        self._loaded = self._credentials()
        self._failures = 0
        self._configure()
        self.command = [find_nginx(), "-e", "stderr", "-p", str(scratch), "-c", str(self._file)]

    def catch_up(self) -> None:
        """Load renewed certificates. Open connections go on as they are."""
        try:
            if (found := self._credentials()) != self._loaded:
                self._configure()
                subprocess.run([*self.command, "-s", "reload"], capture_output=True, check=True)
                self._loaded, self._failures = found, 0
                log.info("Loaded the renewed certificates.")
        except (InputError, subprocess.CalledProcessError):  # as while a renewal is half written
            self._failures += 1
            if self._failures == RELOAD_PATIENCE:
                log.warning(
                    "The certificates in %s have changed and do not load, so the earlier ones "
                    "stay in use. Run `fedsift provision renew` again.",
                    self._folder.config,
                )

    def _credentials(self) -> list[bytes]:
        folder = self._folder
        files = [folder.authority, folder.certificate, folder.key]
        files += filter(Path.exists, [folder.operator_certificate])
        contents = []
        for file in files:
            with read_errors(file):
                contents.append(file.read_bytes())
        return contents

    def _configure(self) -> None:
        # The authority has signed every earlier operator key too. nginx offers only SHA-1 here.
        file = self._folder.operator_certificate
        operator = file.exists() and read_certificates(file)[0].fingerprint(SHA1()).hex()
        template = Template(NGINX_TEMPLATE.read_text(), trim_blocks=True)
        write_whole(self._file, template.render(self._values, operator=operator).encode())


class _MovedOverError(Exception):
    """A folder from release 0.1.0 has been given inner certificates, which need a new start."""


def serve_coordinator(folder: CoordinatorFolder) -> None:
    with suppress(_MovedOverError):
        return _serve(folder)
    log.info("The coordinator's processes start again, with their new inner certificates.")
    return _serve(folder)


def _serve(folder: CoordinatorFolder) -> None:
    inner_tls, expiry = folder.inner(), ExpiryWatch(folder)
    part, manifest = os.environ.get(PART_VARIABLE), folder.manifest()
    if part not in (None, *PARTS):
        raise unknown(PART_VARIABLE, str(part), PARTS)
    inner = EVERYWHERE if part else LOOPBACK
    superlink, executor = (SUPERLINK, EXECUTOR) if part else (LOOPBACK, LOOPBACK)
    with ExitStack() as stack:
        scratch, environment = stack.enter_context(workplace(folder.config))
        services, gates, listeners = [], {}, []
        registrar = nginx = None
        if part in (None, SUPERLINK):
            stack.enter_context(locked(folder.state / "lock", f"{folder.path} is being served."))
            services.append(Service(_superlink_command(folder, inner), environment))
            gates["for_operator"] = inner
            listeners += [(inner, manifest.superlink_port), (inner, manifest.control_port)]
            registrar = Registrar(folder)
        if part in (None, EXECUTOR):
            site = {SITE_VARIABLE: _site(folder, inner).model_dump_json()}
            services.append(Service(_executor_command(folder, superlink), environment | site))
        if part in (None, PROXY):
            interface = EVERYWHERE if part else manifest.interface
            gates["for_clients"] = interface
            listeners.append((interface, manifest.port))
        if gates:
            nginx = Gates(folder, scratch, gates, superlink, executor)
            services.append(Service(nginx.command, environment))
        for listener in listeners:
            _check_free(listener, folder.config)
        if part == EXECUTOR:
            os.umask(0)  # the operator, a different user, must be able to clear finished runs
        log.info("Serving as the coordinator at %s:%d.", manifest.host, manifest.port)

        def is_healthy() -> bool:
            if folder.inner() != inner_tls:
                raise _MovedOverError
            if nginx:
                nginx.catch_up()
            expiry.tick()
            answers = (is_listening(h.replace(EVERYWHERE, LOOPBACK), p) for h, p in listeners)
            return (not registrar or registrar.catch_up()) and all(answers)

        supervise(services, is_healthy, Journal(folder.state))


def _superlink_command(folder: CoordinatorFolder, interface: str) -> list[str | Path | int]:
    tls = folder.inner()
    return [
        *("flower-superlink", "--host", interface, "--port", folder.manifest().superlink_port),
        *("--ssl-ca-certfile", tls.authority, "--ssl-certfile", tls.certificate),
        *("--ssl-keyfile", tls.key, "--enable-supernode-auth"),
        *("--isolation", "process", "--superexec-auth-secret-file", folder.executor_secret),
        *("--database", folder.state / "superlink.db"),
    ]


def _executor_command(folder: CoordinatorFolder, superlink: str) -> list[str | Path | int]:
    return [
        *("flower-superexec", "--root-certificates", folder.inner().authority),
        *("--runtime-api-address", f"{superlink}:{folder.manifest().superlink_port}"),
        *("--superexec-auth-secret-file", folder.executor_secret),
    ]


def _site(folder: CoordinatorFolder, interface: str) -> Site:
    return Site(
        runs=folder.runs,
        test=folder.test,
        roster=folder.roster,
        stream_address=f"{interface}:{folder.manifest().stream_port}",
        certificate=folder.inner().certificate,
        key=folder.inner().key,
    )


def _check_free(listener: tuple[str, int], config: Path) -> None:
    try:
        socket.create_server(listener).close()
    except OSError as error:
        raise InputError(
            f"Cannot listen on port {listener[1]}: {os.strerror(error.errno or 0)}. Free it, or "
            f"change it in {config / 'coordinator.json'}."
        ) from error


def find_nginx() -> str:
    path = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])
    if nginx := shutil.which("nginx", path=path):
        return nginx
    raise InputError("The coordinator needs nginx. Install it: apt-get install nginx-light.")


def _quoted(path: Path) -> str:
    if re.search(r'["$\\\n]', str(path)):
        raise InputError(f'nginx cannot read {path}. Move it to a path without ", $ or \\.')
    return f'"{path}"'


def _name_server() -> str:
    return str(re.findall(r"^nameserver\s+(\S+)", Path("/etc/resolv.conf").read_text(), re.M)[0])
