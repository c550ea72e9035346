"""What a client may find on its way, all on loopback: a real proxy, and ports that misbehave."""

import os
import re
import select
import shutil
import socket
import ssl
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler

import psutil

from fedsift.simulation.superlink import free_port, is_listening
from tests.support import wait_until

USER, PASSWORD = "clinic", "s3cret-word"


def forget_proxies(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)


class Tinyproxy:
    """It wants a password, and opens tunnels only to `ports`."""

    def __init__(self, folder, ports):
        self.port, self.log = free_port(), folder / "tinyproxy.log"
        self.url = f"http://{USER}:{PASSWORD}@127.0.0.1:{self.port}"
        lines = [f"Port {self.port}", "Listen 127.0.0.1", f'LogFile "{self.log}"', "LogLevel Info"]
        lines += [f"BasicAuth {USER} {PASSWORD}", *(f"ConnectPort {port}" for port in ports)]
        self._config = folder / "tinyproxy.conf"
        self._config.write_text("\n".join([*lines, ""]))

    @staticmethod
    def is_installed():
        return shutil.which("tinyproxy") is not None

    def __enter__(self):
        self._process = subprocess.Popen(["tinyproxy", "-d", "-c", self._config])
        wait_until(lambda: is_listening("127.0.0.1", self.port), 20)
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()

    def requests(self):
        """Each line that it logged for a request, with the descriptor of that connection."""
        return re.findall(r"Request \(file descriptor (\d+)\): (.*)", self.log.read_text())

    def requests_of(self, process):
        """Those of the connections that `process` has open to it now."""
        ends = {c.laddr.port for c in process.net_connections() if c.raddr[1:] == (self.port,)}
        accepted = psutil.Process(self._process.pid).net_connections()
        latest = dict(self.requests())
        return {
            latest.get(str(each.fd)) for each in accepted if each.raddr and each.raddr.port in ends
        }


@contextmanager
def serving(handle, port=0):
    """Yield a port on which `handle` gets each connection."""

    def attend(connection):
        with suppress(OSError), connection:
            handle(connection)

    def accept():
        with suppress(OSError):
            while True:
                threading.Thread(target=attend, args=(server.accept()[0],), daemon=True).start()

    with socket.create_server(("127.0.0.1", port)) as server:
        threading.Thread(target=accept, daemon=True).start()
        yield server.getsockname()[1]
        server.shutdown(socket.SHUT_RDWR)


@contextmanager
def dropping():
    """A port whose queue is full, so that the kernel drops what comes, as a firewall does."""
    with socket.create_server(("127.0.0.1", 0), backlog=0) as server, ExitStack() as stack:
        for _ in range(3):
            waiting = stack.enter_context(socket.socket())
            waiting.setblocking(False)
            waiting.connect_ex(server.getsockname())
        yield server.getsockname()[1]


def silent(connection):
    while connection.recv(4096):
        pass


def hanging_up(connection):
    connection.recv(4096)


def plain_http(connection):
    connection.recv(4096)
    connection.sendall(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")


def _tls(certificate, key):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


def bad_gateway(certificate, key, clock_offset=0):
    """As nginx answers while the SuperLink behind it is down."""

    def handle(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            secured.recv(4096)
            date = formatdate(time.time() + clock_offset, usegmt=True)
            secured.sendall(
                f"HTTP/1.1 502 No\r\nDate: {date}\r\nContent-Length: 0\r\n\r\n".encode()
            )
            silent(secured)

    context = _tls(certificate, key)
    return handle


def reloading(coordinator):
    """As nginx's two workers answer after a renewal, with the worst luck for the operator.

    The new one gets the first connection that makes a call, and the old one all the others.
    """
    accepted = []

    class Worker(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            accepted.append(self)
            self.send_response(200 if accepted[0] is self else 403)
            self.send_header("Content-Length", "0")
            self.end_headers()

    def handle(connection):
        with context.wrap_socket(connection, server_side=True) as secured:
            Worker(secured, secured.getpeername(), None)

    context = _tls(coordinator.certificate, coordinator.key)
    return handle


def without_http2(coordinator):
    """A load balancer that ends TLS with the coordinator's certificate, and knows only HTTP/1.1."""

    def handle(connection):
        plain = socket.create_connection(("127.0.0.1", coordinator.manifest().port))
        with (
            trust.wrap_socket(plain, server_hostname="localhost") as inner,
            context.wrap_socket(connection, server_side=True) as outer,
        ):
            while True:
                source = select.select([inner, outer], [], [])[0][0]
                source.setblocking(False)
                with suppress(ssl.SSLWantReadError):  # a session ticket holds no data
                    if not (data := source.recv(2**16)):
                        return
                    (outer if source is inner else inner).sendall(data)

    context = _tls(coordinator.certificate, coordinator.key)
    trust = ssl.create_default_context(cafile=coordinator.authority)
    return handle


def faults(diagnosis, outcome="failed"):
    return {check.name: check.code for check in diagnosis.checks if check.outcome == outcome}


def check_named(diagnosis, name):
    return next(check for check in diagnosis.checks if check.name == name)
