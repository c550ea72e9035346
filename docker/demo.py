"""`make up` and `make down`: a coordinator and three clients as containers on this machine."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import fedsift
from docker.images import build_images
from fedsift.deployment.flower_private import build_bundle
from fedsift.deployment.folders import CLIENTS, COORDINATOR, LOOPBACK, CoordinatorFolder
from tests.loopback import free_ports, set_client_options, wait_until_online

COMPOSE_FILE = Path(__file__).with_name("compose.yaml")
FOLDER, PROJECT = Path("runs", "docker"), "fedsift-demo"
NAMES = ("client-0", "client-1", "client-2")


def compose_command() -> list[str]:
    if subprocess.run(["docker", "compose", "version"], capture_output=True).returncode == 0:
        return ["docker", "compose"]
    if shutil.which("docker-compose"):
        return ["docker-compose"]
    sys.exit("Docker Compose is not installed.")


class Demo:
    def __init__(self, folder: Path, project: str) -> None:
        self.folder = folder.resolve()
        self.project = project
        self.scene, self.deployment = self.folder / "scene", self.folder / "deployment"
        self.coordinator = CoordinatorFolder(self.deployment / COORDINATOR)

    def prepare(self, **client_options: object) -> None:
        if not self.scene.exists():
            skew, noise = "noniid-labeldir=0.5", "global-sym=0.2"
            fedsift.build("digits", out=self.scene, clients=3, partition=skew, noise=noise)
            for path in (self.scene, *self.scene.rglob("*")):  # whatever the umask
                path.chmod(0o755 if path.is_dir() else 0o644)
        if not self.deployment.exists():
            fedsift.provision_init(host=f"proxy:{free_ports()}", clients=NAMES, out=self.deployment)
            shutil.copytree(self.scene / "test", self.coordinator.test, dirs_exist_ok=True)
        # Here one person is every party, so the clients trust the checkout as it is now.
        trust = {"bundles": [build_bundle().hash_str], "allow_gradients": True}
        for name in NAMES:
            set_client_options(self.deployment / CLIENTS / name, **trust, **client_options)

    def compose(self, *arguments: str) -> str:
        command = [*compose_command(), "-p", self.project, "-f", str(COMPOSE_FILE), *arguments]
        environment = {**os.environ, "DEMO": str(self.folder), "INTERFACE": LOOPBACK}
        return subprocess.check_output(command, env=environment, text=True)

    def up(self) -> None:
        self.compose("up", "--detach", "--no-build", "--force-recreate")
        wait_until_online(self.coordinator, set(NAMES))

    def down(self) -> None:
        self.compose("down", "--volumes")


def main(action: str) -> int:
    if not shutil.which("docker"):
        sys.exit("Docker is not installed.")
    demo = Demo(FOLDER, PROJECT)
    if action == "down":
        if demo.deployment.exists():
            demo.down()
        return 0
    build_images()
    demo.prepare()
    demo.up()
    flags = ["--on", str(FOLDER / "deployment"), "--out", str(FOLDER / "run"), "--force"]
    flags += ["--strategy", "chunked", "--batch-size", "32", "--rounds", "10"]
    print("fedsift run", *flags, flush=True)
    code = subprocess.run([sys.executable, "-m", "fedsift", "run", *flags]).returncode
    print("The containers stay up for more runs. `make down` removes them.")
    return code


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
