"""A SuperLink of our own on loopback, which calls out to nobody and ends when we do."""

import os
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from site import getuserbase

import tomli_w

from fedsift.simulation.guard import start_guarded
from fedsift_base.errors import RunError
from server_app.relay import RELAY_VARIABLE

CONNECTION = "fedsift"
START_SECONDS = 120
QUIET = {
    "FLWR_TELEMETRY_ENABLED": "0",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_DISABLE_RUNTIME_DEPENDENCY_INSTALLATION": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",  # under `uv run`, Ray would install all again
}


def private_environment(home: Path) -> dict[str, str]:
    """The environment for every Flower and Ray process. It makes `home` their HOME."""
    home.mkdir(parents=True, exist_ok=True)
    # Without this file Ray asks cloud metadata addresses, even with its usage stats off.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    inherited = {key: value for key, value in os.environ.items() if key != "RAY_ADDRESS"}
    return {
        "XDG_CACHE_HOME": str(Path.home() / ".cache"),
        "PYTHONUSERBASE": getuserbase(),
        **inherited,
        **QUIET,
        "HOME": str(home),
        "FLWR_HOME": str(home / "flwr"),
        "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
        "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
        "NO_PROXY": "*",
        "no_proxy": "*",
        "PYTHONUNBUFFERED": "1",
    }


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def is_listening(host: str, port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@dataclass(frozen=True)
class SuperLink:
    environment: dict[str, str]

    def flwr(self, *arguments: str | Path) -> "subprocess.Popen[str]":
        """Start Flower's command line, with all its output on one pipe."""
        return subprocess.Popen(
            ["flwr", *arguments],
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )


@contextmanager
def simulation_superlink(
    home: Path, cwd: Path | None = None, variables: Mapping[str, str] | None = None
) -> Iterator[SuperLink]:
    """Flower's own local SuperLink would outlive us, and keep its first caller's environment."""
    environment, port = private_environment(home) | {RELAY_VARIABLE: "1"}, free_port()
    environment |= variables or {}
    flwr_home, log_path = Path(environment["FLWR_HOME"]), home / "superlink.log"
    flwr_home.mkdir(exist_ok=True)
    connections = {
        "default": CONNECTION,
        CONNECTION: {"address": f"127.0.0.1:{port}", "insecure": True},
    }
    (flwr_home / "config.toml").write_text(tomli_w.dumps({"superlink": connections}))
    command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1"]
    with log_path.open("wb") as log_file:
        guard = start_guarded([*command, "--port", str(port)], environment, cwd, log_file)
    with guard:
        _wait_until_listening(port, guard, log_path)
        yield SuperLink(environment)


def _wait_until_listening(port: int, guard: "subprocess.Popen[str]", log_path: Path) -> None:
    deadline = time.monotonic() + START_SECONDS
    while guard.poll() is None and time.monotonic() < deadline:
        if is_listening("127.0.0.1", port):
            return
        time.sleep(0.05)
    raise RunError(
        f"Flower's SuperLink did not start:\n{log_path.read_text(errors='replace')[-2000:]}"
    )
