"""The way to a coordinator, tried one layer at a time, so that a failure has one cause.

Each step returns what it found, or raises a `FaultError`. None changes anything at the coordinator.
"""

import http.client
import shlex
import socket
import ssl
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import ExitStack, closing, suppress
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from typing import Any, Self

import grpc
import httpx

from fed_protocol.transport.stream.client import OPTIONS
from fedsift.deployment import flower_private
from fedsift.deployment.about import ABOUT_ROUTE, About
from fedsift.deployment.faults import FaultError
from fedsift.deployment.folders import LOOPBACK, ClientFolder, CoordinatorFolder, PartyFolder
from fedsift.deployment.proxies import Proxy, proxy_for

ANSWER_SECONDS = 5.0
IN_A_CONTAINER = "/party"
LONGEST_ABOUT = 4096
# OpenSSL's numbers
NOT_YET_VALID, EXPIRED, WRONG_NAME, WRONG_ADDRESS = 9, 10, 62, 64
IGNORE_DATES = 0x200000
PROBE_ROUTE = "/fedsift.Doctor/Probe"
NO_GRPC_PROXY = ("grpc.enable_http_proxy", 0)


class Route:
    """From a party's folder to `host`. Take the steps in their order here."""

    def __init__(self, folder: PartyFolder, host: str, port: int) -> None:
        self.folder, self.host, self.port = folder, host, port
        self.address = f"{host}:{port}"
        self.proxy: Proxy | None = None
        self.certificate = ""  # the coordinator's, as PEM
        self.about: About | None = None  # an older coordinator does not say
        self.clock_lead = 0.0  # seconds by which this machine is ahead of the coordinator
        self._control: flower_private.Control | None = None
        self._found: list[Any] = []
        self._socket: socket.socket
        self._opened = ExitStack()

    @classmethod
    def of(cls, folder: ClientFolder | CoordinatorFolder) -> Self:
        """To the port that clients dial."""
        if isinstance(folder, CoordinatorFolder):
            return cls(folder, folder.manifest().host, folder.manifest().port)
        host, _, port = folder.settings().coordinator.partition(":")
        if not 0 < int(port) < 2**16:
            raise FaultError(
                "config", f"{port} is no port.", "Correct `coordinator` in client.toml."
            )
        return cls(folder, host, int(port))

    @classmethod
    def of_operator(
        cls, folder: CoordinatorFolder, control: flower_private.Control | None = None
    ) -> Self:
        """Pass the `control` that you will go on to use, so that its own connection is tried.

        As nginx reloads, its earlier worker still takes connections, with the earlier certificates.
        """
        route = cls(folder, LOOPBACK, folder.manifest().control_port)
        route._control = control
        return route

    def close(self) -> None:
        self._opened.close()

    def steps(self) -> dict[str, Callable[[], str]]:
        """All that a connection needs, whatever the run."""
        return {
            "name": self.look_up,
            "port": self.connect,
            "proxy": self.tunnel,
            "tls": self.shake_hands,
            "clock": self.compare_clocks,
            "key": self.try_key,
        }

    def try_all(self, until: str = "key") -> None:
        with closing(self):
            for name, step in self.steps().items():
                step()
                if name == until:
                    return

    def look_up(self) -> str:
        self.proxy = proxy_for(self.host, self.port)
        host, port = (self.proxy.host, self.proxy.port) if self.proxy else (self.host, self.port)
        try:
            self._found = _addresses(host, port)
        except (OSError, UnicodeError) as error:
            if self.proxy:
                cause = f"The name of the proxy, {host}, cannot be looked up."
                raise FaultError("proxy-name", cause, "Correct HTTPS_PROXY.") from error
            raise FaultError(
                "name-unknown",
                f"The coordinator's name, {host}, cannot be looked up.",
                f"Check {self._setting}, and this machine's DNS. If this network lets traffic out "
                "only through a proxy, set HTTPS_PROXY.",
            ) from error
        found = ", ".join(dict.fromkeys(str(entry[4][0]) for entry in self._found))
        return f"{'The proxy ' if self.proxy else ''}{host} is at {found}."

    def connect(self) -> str:
        errors = []
        for family, kind, protocol, _, address in self._found:
            try:
                self._socket = self._opened.enter_context(socket.socket(family, kind, protocol))
                self._socket.settimeout(ANSWER_SECONDS / len(self._found))
                self._socket.connect(address)
                self._socket.settimeout(ANSWER_SECONDS)
                return f"{self.proxy or self.address} takes connections."
            except OSError as error:
                errors.append(error)
        if self.proxy:
            cause = f"The proxy {self.proxy} takes no connection ({_words(errors[0])})."
            raise FaultError("proxy-down", cause, "Correct HTTPS_PROXY, or ask who runs the proxy.")
        if any(isinstance(error, ConnectionRefusedError) for error in errors):
            raise self._down("port-closed", "nothing listens on that port")
        raise FaultError(
            "port-blocked",
            f"The coordinator does not answer on {self.address}: {_words(errors[0])}.",
            f"Its machine is off, or a firewall drops the traffic. Have TCP port {self.port} "
            "opened to it, or set HTTPS_PROXY if this network has a proxy.",
        )

    def tunnel(self) -> str:
        if not self.proxy:
            return "None is used."
        lines = [f"CONNECT {self.address} HTTP/1.1", f"Host: {self.address}"]
        if self.proxy.authorization:
            lines.append(f"Proxy-Authorization: {self.proxy.authorization}")
        try:
            status = self._ask(lines, "CONNECT").status
        except (OSError, http.client.HTTPException) as error:
            raise FaultError(
                "proxy-silent",
                f"The proxy {self.proxy} opens no tunnel to {self.address}: {_words(error)}.",
                "Check that HTTPS_PROXY names an HTTP proxy, and that it can reach that address.",
            ) from error
        if status == HTTPStatus.OK:
            return f"{self.proxy} opens a tunnel to {self.address}."
        if status in (HTTPStatus.PROXY_AUTHENTICATION_REQUIRED, HTTPStatus.UNAUTHORIZED):
            wants = "refuses the user or password" if self.proxy.login else "wants a password"
            fix = f"Set HTTPS_PROXY to http://USER:PASSWORD@{self.proxy} (a Basic login)."
            raise FaultError("proxy-login", f"The proxy {self.proxy} {wants} (HTTP {status}).", fix)
        if status < HTTPStatus.INTERNAL_SERVER_ERROR:
            raise FaultError(
                "proxy-forbids",
                f"The proxy {self.proxy} forbids a tunnel to {self.address} (HTTP {status}).",
                "Have CONNECT allowed to that host and port. Many proxies allow only port 443.",
            )
        raise FaultError(
            "proxy-cannot-reach",
            f"The proxy {self.proxy} cannot reach the coordinator on {self.address} "
            f"(HTTP {status}).",
            f"{self._start} If it is inside this network, add {self.host} to NO_PROXY.",
        )

    def shake_hands(self) -> str:
        try:
            self._greet(self._trust())
        except ssl.SSLCertVerificationError as error:
            raise self._distrust(error.verify_code) from error
        except (ConnectionError, ssl.SSLEOFError) as error:
            raise self._down("hung-up", "the connection is closed at once") from error
        except TimeoutError as error:
            raise self._down("silent", "it takes the connection, and then says nothing") from error
        except (OSError, http.client.HTTPException) as error:
            raise FaultError(
                "not-tls",
                f"What answers on {self.address} does not speak a coordinator's HTTPS.",
                f"Another program may have that port. Check {self._setting}.",
            ) from error
        return "The coordinator's certificate is valid, and from the authority in ca.crt."

    def compare_clocks(self) -> str:
        if not -flower_private.MOST_BEHIND < self.clock_lead < flower_private.MOST_AHEAD:
            raise self._wrong_clock()
        return f"It is within {abs(self.clock_lead) + 1:.0f} s of the coordinator's."

    def try_key(self) -> str:
        try:
            if isinstance(self.folder, CoordinatorFolder):
                return self._try_operators_key(self.folder)
            assert isinstance(self.folder, ClientFolder)
            way = self.address, self.folder.authority, self.folder.key, self.proxy
            if flower_private.is_key_known(*way, timeout=ANSWER_SECONDS):
                return "The coordinator accepts this client's key."
            raise self._unknown_key(self.folder)
        except httpx.HTTPError as error:
            status = error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0
            if status == HTTPStatus.UNAUTHORIZED:  # its signature is sound, so it is the date
                raise self._wrong_clock() from error
            raise self._down("superlink-down", "its SuperLink is down or starting") from error

    def try_http2(self) -> str:
        """A real gRPC call, to a route that nginx forbids. Only HTTP/2 can bring that answer."""
        options = [("grpc.http_proxy", self.proxy.url) if self.proxy else NO_GRPC_PROXY]
        trust = grpc.ssl_channel_credentials(self.folder.authority.read_bytes())
        with grpc.secure_channel(self.address, trust, [*options, *OPTIONS]) as channel:
            call: grpc.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary(PROBE_ROUTE)
            if call.future(b"", timeout=ANSWER_SECONDS).code() == grpc.StatusCode.PERMISSION_DENIED:
                return "It passes, so runs can use the stream."
        raise FaultError(
            "no-http2",
            f"HTTP/2 does not get through to {self.address}, and the stream needs it.",
            "Have whatever stands before the coordinator pass TLS through untouched. Until then, "
            "the operator can pass --grid flower.",
        )

    def _try_operators_key(self, folder: CoordinatorFolder) -> str:
        control = self._control or self._opened.enter_context(
            closing(operators_control(folder, ANSWER_SECONDS))
        )
        try:
            return f"operator.pem is accepted. {len(control.registered())} key(s) are admitted."
        except httpx.HTTPStatusError as error:
            if error.response.is_server_error:
                raise
            raise FaultError(
                "operator-refused",
                f"The coordinator refuses {folder.operator}.",
                f"Put back the latest one, or run `fedsift provision renew --dir {self._path}`.",
            ) from error

    def _trust(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.folder.authority)

    def _greet(self, trust: ssl.SSLContext) -> None:
        secured = trust.wrap_socket(self._socket, server_hostname=self.host)
        self._socket = self._opened.enter_context(secured)
        self.certificate = ssl.DER_cert_to_PEM_cert(secured.getpeercert(True) or b"")
        answer = self._ask([f"GET {ABOUT_ROUTE} HTTP/1.1", f"Host: {self.address}"], "GET")
        with suppress(ValueError):  # the header is cut to whole seconds
            theirs = parsedate_to_datetime(answer.getheader("Date", "")).timestamp() + 0.5
            self.clock_lead = time.time() - theirs
        with suppress(ValueError), answer:
            self.about = About.model_validate_json(answer.read(LONGEST_ABOUT))

    def _ask(self, lines: list[str], method: str) -> http.client.HTTPResponse:
        self._socket.sendall("\r\n".join([*lines, "", ""]).encode())
        answer = http.client.HTTPResponse(self._socket, method=method)
        answer.begin()
        if method == "CONNECT":
            answer.close()  # the socket stays open
        return answer

    def _distrust(self, code: int) -> FaultError:
        if code in (WRONG_NAME, WRONG_ADDRESS):
            return FaultError(
                "wrong-host",
                f"The coordinator's certificate is not for the name {self.host}.",
                f"Set {self._setting} to the --host that the deployment was provisioned with.",
            )
        if code not in (NOT_YET_VALID, EXPIRED):
            return FaultError(
                "wrong-authority",
                f"{self.folder.authority} is not this coordinator's: the certificate on "
                f"{self.address} is from another authority.",
                "Either the folder is another federation's, or a proxy inspects TLS and must "
                "exempt that host. If the operator has replaced the authority, run `fedsift "
                f"provision renew --dir {self._path} --invitation FILE`.",
            )
        with suppress(OSError, http.client.HTTPException, FaultError):  # whose date is wrong?
            trust = self._trust()
            trust.verify_flags |= IGNORE_DATES
            self.connect()
            self.tunnel()
            self._greet(trust)
        if code == NOT_YET_VALID or abs(self.clock_lead) > flower_private.MOST_BEHIND:
            return self._wrong_clock()
        return FaultError(
            "certificate-expired",
            f"The certificate of the coordinator on {self.address} has expired.",
            "Its operator must run `fedsift provision renew`.",
        )

    def _wrong_clock(self) -> FaultError:
        side = "ahead of" if self.clock_lead > 0 else "behind"
        return FaultError(
            "clock",
            f"This machine's clock is {abs(self.clock_lead):,.0f} s {side} the coordinator's. It "
            f"may be {flower_private.MOST_AHEAD} s ahead or {flower_private.MOST_BEHIND} s behind.",
            "Have both machines set their clocks by NTP.",
        )

    def _unknown_key(self, folder: ClientFolder) -> FaultError:
        name = folder.settings().name
        renew = f"fedsift provision renew --dir {self._path}"
        fix = (
            f"Ask the coordinator's operator to approve {folder.request(name).name}. After a "
            f"revocation, `{renew}` makes a new key and request."
        )
        if folder.next_key.exists():
            fix = f"If the operator has approved its next key, run `{renew} --switch`."
        return FaultError(
            "key-unknown",
            f"The coordinator on {self.address} does not accept the key of {name}: it is not "
            "approved yet, or was revoked.",
            fix,
        )

    def _down(self, code: str, why: str) -> FaultError:
        cause = f"The coordinator does not answer on {self.address}: {why}."
        return FaultError(code, cause, self._start)

    @property
    def _start(self) -> str:
        if isinstance(self.folder, ClientFolder):
            return f"Ask its operator whether it is running, and check {self._setting}."
        path = self._path
        return f"Start it: `docker compose up -d` in {path}, or `fedsift serve {path}`."

    @property
    def _path(self) -> str:
        """For a command, which is typed outside any container."""
        path = str(self.folder.path)
        return "FOLDER" if path == IN_A_CONTAINER else shlex.quote(path)

    @property
    def _setting(self) -> str:
        is_client = isinstance(self.folder, ClientFolder)
        return "`coordinator` in client.toml" if is_client else "`host` in coordinator.json"


def operators_control(folder: CoordinatorFolder, timeout: float = 30) -> flower_private.Control:
    address = Route.of_operator(folder).address
    try:
        return flower_private.Control(address, folder.authority, folder.operator, timeout)
    except OSError as error:
        cause = f"Cannot use {folder.operator} or its ca.crt: {error}."
        raise FaultError("operator-key", cause, "Restore it from a copy.") from error


def _addresses(host: str, port: int) -> list[Any]:
    """The resolver has no timeout of its own, and can take half a minute."""
    found = Future[list[Any]]()

    def ask() -> None:
        try:
            found.set_result(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        except (OSError, UnicodeError) as error:
            found.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    return found.result(ANSWER_SECONDS)


def _words(error: Exception) -> str:
    if isinstance(error, TimeoutError):
        return f"no answer within {ANSWER_SECONDS:g} s"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    return "it gives no HTTP answer"
