"""Calls to the Docker engine."""

import json
import subprocess


def docker(*arguments):
    return subprocess.check_output(["docker", *map(str, arguments)], text=True).strip()


def inspect(container):
    return json.loads(docker("inspect", container))[0]
