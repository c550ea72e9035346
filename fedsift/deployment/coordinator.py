"""Serving the coordinator's folder: SuperLink, ServerApp executor and proxy."""

import os
import re
import shutil
import socket
from contextlib import ExitStack
from pathlib import Path

import httpx
from jinja2 import Template

from fed_protocol.transport.stream.connection import ROUTE
from fedsift.deployment.flower_private import Control
from fedsift.deployment.folders import LOOPBACK, CoordinatorFolder
from fedsift.deployment.services import Service, supervise, workplace
from fedsift.simulation.superlink import is_listening
from fedsift_base.errors import InputError, unknown
from fedsift_base.events import log
from fedsift_base.files import locked
from server_app.clients.site import SITE_VARIABLE, Site

PART_VARIABLE = "FEDSIFT_PART"  # set by the compose file, whose services have these names
PARTS = SUPERLINK, EXECUTOR, PROXY = "superlink", "executor", "proxy"
EVERYWHERE = "0.0.0.0"
NGINX_TEMPLATE = Path(__file__).with_name("templates") / "nginx.conf.jinja"


class Registrar:
    """Makes the SuperLink's list of nodes follow the folder of public keys."""

    def __init__(self, folder: CoordinatorFolder) -> None:
        self._folder = folder
        self._control = Control(f"{LOOPBACK}:{folder.manifest().superlink_port}", folder.authority)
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
                    "The key of %s is damaged or revoked. Revoke it, and add it anew.", name
                )
        log.info("Registered clients: %s.", ", ".join(keys) or "none")


def serve_coordinator(folder: CoordinatorFolder) -> None:
    part, manifest = os.environ.get(PART_VARIABLE), folder.manifest()
    if part not in (None, *PARTS):
        raise unknown(PART_VARIABLE, str(part), PARTS)
    inner = EVERYWHERE if part else LOOPBACK
    superlink, executor = (SUPERLINK, EXECUTOR) if part else (LOOPBACK, LOOPBACK)
    with ExitStack() as stack:
        scratch, environment = stack.enter_context(workplace(folder.config))
        services, gates, listeners = [], {}, []
        registrar = None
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
            nginx = nginx_command(folder, scratch, gates, superlink, executor)
            services.append(Service(nginx, environment))
        for listener in listeners:
            _check_free(listener, folder.config)
        if part == EXECUTOR:
            os.umask(0)  # the operator, a different user, must be able to clear finished runs
        log.info("Serving as the coordinator at %s:%d.", manifest.host, manifest.port)

        def is_healthy() -> bool:
            answers = (is_listening(h.replace(EVERYWHERE, LOOPBACK), p) for h, p in listeners)
            return (not registrar or registrar.catch_up()) and all(answers)

        supervise(services, is_healthy)


def _superlink_command(folder: CoordinatorFolder, interface: str) -> list[str | Path | int]:
    return [
        *("flower-superlink", "--host", interface, "--port", folder.manifest().superlink_port),
        *("--ssl-ca-certfile", folder.authority, "--ssl-certfile", folder.certificate),
        *("--ssl-keyfile", folder.key, "--enable-supernode-auth"),
        *("--isolation", "process", "--superexec-auth-secret-file", folder.executor_secret),
        *("--database", folder.state / "superlink.db"),
    ]


def _executor_command(folder: CoordinatorFolder, superlink: str) -> list[str | Path | int]:
    return [
        *("flower-superexec", "--root-certificates", folder.authority),
        *("--runtime-api-address", f"{superlink}:{folder.manifest().superlink_port}"),
        *("--superexec-auth-secret-file", folder.executor_secret),
    ]


def _site(folder: CoordinatorFolder, interface: str) -> Site:
    return Site(
        runs=folder.runs,
        test=folder.test,
        roster=folder.roster,
        stream_address=f"{interface}:{folder.manifest().stream_port}",
        certificate=folder.certificate,
        key=folder.key,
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


def nginx_command(
    folder: CoordinatorFolder, scratch: Path, gates: dict[str, str], superlink: str, executor: str
) -> list[str]:
    """The gates before the SuperLink, which would let anyone who reaches it start a run.

    `gates` gives the interface to listen on `for_clients`, `for_operator` or both.
    """
    needs_names = "for_clients" in gates and superlink != LOOPBACK
    config = Template(NGINX_TEMPLATE.read_text(), trim_blocks=True).render(
        **gates,
        manifest=folder.manifest(),
        certificate=_quoted(folder.certificate),
        key=_quoted(folder.key),
        authority=_quoted(folder.authority),
        superlink=superlink,
        executor=executor,
        stream_route=ROUTE,
        name_server=needs_names and _name_server(),
    )
    (scratch / "nginx.conf").write_text(config, encoding="utf-8")
    return [find_nginx(), "-e", "stderr", "-p", str(scratch), "-c", str(scratch / "nginx.conf")]


def _quoted(path: Path) -> str:
    if re.search(r'["$\\\n]', str(path)):
        raise InputError(f'nginx cannot read {path}. Move it to a path without ", $ or \\.')
    return f'"{path}"'


def _name_server() -> str:
    return str(re.findall(r"^nameserver\s+(\S+)", Path("/etc/resolv.conf").read_text(), re.M)[0])
