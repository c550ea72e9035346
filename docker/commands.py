"""Running the programs that make images."""

import subprocess
import sys
from pathlib import Path


def exists(image: str) -> bool:
    return succeeds("docker", "image", "inspect", image)


def succeeds(*command: str) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def run(*command: str | Path) -> None:
    if code := subprocess.run(command, check=False).returncode:
        sys.exit(f"{' '.join(map(str, command[:4]))} ... ended with code {code}.")
