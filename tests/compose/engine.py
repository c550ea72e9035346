"""Calls to the Docker engine."""

import json
import os
import signal
import subprocess
import time

from docker.demo import compose_command
from tests.support import wait_until

START_SECONDS = 300


def docker(*arguments):
    return subprocess.check_output(["docker", *map(str, arguments)], text=True).strip()


def inspect(container):
    return json.loads(docker("inspect", container))[0]


def crash(container):
    """Unlike `docker kill`, this leaves the restart policy in force."""
    os.kill(inspect(container)["State"]["Pid"], signal.SIGKILL)


def wait_until_healthy(container, status="healthy"):
    def has_status():
        time.sleep(1)
        return inspect(container)["State"]["Health"]["Status"] == status

    wait_until(has_status, START_SECONDS)


def open_to_containers(folder):
    for path in (folder, *folder.rglob("*")):
        path.chmod(0o755 if path.is_dir() else 0o644)


class Project:
    """`docker compose` in a party's folder, with `variables` in its environment."""

    def __init__(self, folder, name, **variables):
        self.folder, self.name, self.variables = folder, name, variables

    def override(self, **sections):
        (self.folder / "compose.override.yaml").write_text(json.dumps(sections))

    def compose(self, *arguments):
        command = [*compose_command(), "-p", self.name, *arguments]
        environment = os.environ | {key: str(value) for key, value in self.variables.items()}
        return subprocess.check_output(command, cwd=self.folder, env=environment, text=True)

    def id(self, service="client"):
        return self.compose("ps", "-q", service).strip()
