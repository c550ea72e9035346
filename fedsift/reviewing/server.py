"""An HTTP server on the loopback address."""

import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from flask import Flask
from werkzeug.serving import WSGIRequestHandler, make_server

from fedsift_base.errors import InputError

LOOPBACK = "127.0.0.1"


class _Handler(WSGIRequestHandler):
    disable_nagle_algorithm = True

    def log(self, type: str, message: str, *args: object) -> None:
        """A line for each request would bury the link, and repeat its token."""


def listen(port: int) -> socket.socket:
    """Port 0 is any free one."""
    if not 0 <= port <= 65535:
        raise InputError(f"--port must be from 1 to 65535, or 0 for any, but got {port}.")
    try:
        return socket.create_server((LOOPBACK, port))
    except OSError as error:
        cause = os.strerror(error.errno or 0)
        raise InputError(
            f"Cannot listen on port {port}: {cause}. Choose another --port."
        ) from error


@contextmanager
def serving(app: Flask, listener: socket.socket) -> Iterator[str]:
    """Answer in other threads, and yield the address."""
    port = listener.getsockname()[1]
    server = make_server(
        LOOPBACK, port, app, threaded=True, request_handler=_Handler, fd=listener.fileno()
    )
    thread = threading.Thread(target=server.serve_forever, args=(0.1,), daemon=True)
    thread.start()
    try:
        yield f"http://{LOOPBACK}:{port}"
    finally:
        server.shutdown()
        thread.join()
