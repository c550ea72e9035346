"""A whole deployment as processes on 127.0.0.1, with TLS, node keys and the proxy."""

import os
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Self

import httpx
import psutil
import tomli_w

import fedsift
from fedsift.deployment import connecting
from fedsift.deployment.flower_private import Control
from fedsift.deployment.folders import (
    CLIENTS,
    COORDINATOR,
    LOOPBACK,
    ClientFolder,
    CoordinatorFolder,
)
from fedsift.deployment.provisioning import PORTS
from fedsift.deployment.proxies import routed

FIRST_PORT, LAST_PORT = 20_000, 32_000  # below those that the kernel hands out
START_SECONDS = 300


def free_ports() -> int:
    """Return the first of as many free ports in a row as a coordinator needs."""
    for first in range(FIRST_PORT + time.time_ns() % 1000 * PORTS, LAST_PORT, PORTS):
        with suppress(OSError), ExitStack() as stack:
            for port in range(first, first + PORTS):
                stack.enter_context(socket.create_server((LOOPBACK, port)))
            return first
    raise OSError("No ports are free.")


def set_client_options(folder: Path, **options: object) -> None:
    client = ClientFolder(folder)
    values = client.settings().model_copy(update=options).model_dump(exclude_none=True)
    client.settings_file.write_text(tomli_w.dumps(values))


def operators_control(coordinator: CoordinatorFolder) -> "closing[Control]":
    return closing(connecting.operators_control(coordinator))


def wait_until_online(coordinator: CoordinatorFolder, names: set[str]) -> None:
    deadline = time.monotonic() + START_SECONDS
    with operators_control(coordinator) as control:
        while time.monotonic() < deadline:
            with suppress(httpx.HTTPError):
                if {n.name for n in control.registered() if n.status == "online"} >= names:
                    return
            time.sleep(0.5)
    raise TimeoutError(f"Not all of {sorted(names)} came online.")


class Loopback:
    def __init__(
        self, root: Path, shards: Mapping[str, Path], test: Path, **client_options: object
    ) -> None:
        self.root = root
        self.shards = dict(shards)
        if not CoordinatorFolder.find(root):
            host = f"{LOOPBACK}:{free_ports()}"
            fedsift.provision_init(host=host, clients=list(shards), out=root)
        self.coordinator = CoordinatorFolder(root / COORDINATOR)
        shutil.copytree(test, self.coordinator.test, dirs_exist_ok=True)
        for name in shards if client_options else ():
            set_client_options(self.folder(name), **client_options)
        self.variables: dict[str, dict[str, str]] = {}  # by party, for its environment
        self._parties: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> Self:
        with ExitStack() as undo:
            undo.callback(self.__exit__)
            self.start(COORDINATOR)
            wait_until_online(self.coordinator, set())
            for name in self.shards:
                self.start(name)
            wait_until_online(self.coordinator, set(self.shards))
            undo.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        for party in list(self._parties):
            self.kill(party)

    def folder(self, party: str) -> Path:
        return self.coordinator.path if party == COORDINATOR else self.root / CLIENTS / party

    def log(self, party: str) -> Path:
        return self.root / f"{party}.log"

    def start(self, party: str) -> None:
        shard = [] if party == COORDINATOR else ["--shard", str(self.shards[party])]
        scratch = self.root / "tmp"  # a killed party cannot clear its own
        scratch.mkdir(exist_ok=True)
        with self.log(party).open("ab") as log:
            command = [sys.executable, "-m", "fedsift", "serve", str(self.folder(party)), *shard]
            own = {"TMPDIR": str(scratch), "no_proxy": "", **self.variables.get(party, {})}
            environment = routed(os.environ, None) | own
            self._parties[party] = subprocess.Popen(
                command, env=environment, stdout=log, stderr=log
            )

    def processes(self, party: str, program: str = "") -> list[psutil.Process]:
        """A party's processes, or just those that run `program`."""
        top, found = psutil.Process(self._parties[party].pid), []
        for process in (top, *top.children(recursive=True)):
            with suppress(psutil.Error):
                if program in " ".join(process.cmdline()[:2]):
                    found.append(process)
        return found

    def kill(self, party: str) -> None:
        """End all of a party's processes at once, as a power cut would."""
        for process in self.processes(party):
            with suppress(psutil.Error):
                process.kill()
        self._parties.pop(party).wait()
