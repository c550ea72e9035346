"""Start the Ray driver in a private environment, and relay what it says."""

import logging
import os
import socket
import sys
import tempfile
from collections import deque
from collections.abc import Callable
from pathlib import Path
from subprocess import PIPE
from urllib.parse import urlsplit

from fedsift.simulation.guard import start_guarded
from fedsift.simulation.superlink import private_environment
from fedsift.sweeps.orders import EVENT_MARK, Event, Orders
from fedsift_base.errors import InputError, RunError

CONNECT_SECONDS = 10
TAIL_LINES = 15
LOOPBACK = ("127.0.0.1", "::1", "localhost")
MANY_MACHINES = "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"

log = logging.getLogger("fedsift")


def host_and_port(address: str) -> tuple[str, int]:
    try:
        parts = urlsplit(f"//{address}")
        if parts.hostname and parts.port and parts.netloc == address:
            return parts.hostname, parts.port
    except ValueError:
        pass
    raise InputError(
        f"--ray-address must be the HOST:PORT that `ray start --head` printed, not '{address}'. "
        "Start the sweep on one of the cluster's machines."
    )


def check_reachable(address: str) -> None:
    """Ray itself would try for many minutes."""
    try:
        socket.create_connection(host_and_port(address), CONNECT_SECONDS).close()
    except (OSError, UnicodeError) as error:
        raise InputError(
            f"No Ray answers at {address}: {error}. Check --ray-address, or leave it out to run "
            "on this machine."
        ) from error


def run_driver(orders: Orders, take: Callable[[Event], None]) -> None:
    """However this ends, even by SIGKILL, the guard ends the driver and all that it started."""
    others: deque[str] = deque(maxlen=TAIL_LINES)
    with tempfile.TemporaryDirectory(prefix="fedsift-", ignore_cleanup_errors=True) as scratch:
        file = Path(scratch, "orders.json")
        file.write_text(orders.model_dump_json(), encoding="utf-8")
        command = [sys.executable, "-m", "fedsift.sweeps.driver", str(file)]
        environment = _environment(Path(scratch, "home"), orders.address)
        # Ray puts its driver's folder on every worker's path. The root is one that all have.
        with start_guarded(command, environment, Path(os.sep), PIPE) as guard:
            assert guard.stdout is not None
            for raw in guard.stdout:
                line, mark, content = raw.rstrip().partition(EVENT_MARK)
                if not mark:
                    others.append(line)
                    log.debug("%s", line)
                elif (event := Event.model_validate_json(content)).kind == "done":
                    return
                else:
                    take(event)
    kept = "Ray stopped before the sweep's end. Finished rounds are kept: run the sweep again."
    raise RunError("\n".join([kept, *others]))


def _environment(home: Path, address: str | None) -> dict[str, str]:
    environment = private_environment(home) | {"PYTHONIOENCODING": "utf-8"}
    if address and host_and_port(address)[0] not in LOOPBACK:
        environment[MANY_MACHINES] = os.environ.get(MANY_MACHINES, "1")
    if (token := Path.home() / ".ray" / "auth_token").is_file():  # where Ray would have looked
        environment.setdefault("RAY_AUTH_TOKEN_PATH", str(token))
    return environment
