"""A sweep on a Ray cluster of two containers that share no folder, started as the manual says."""

import secrets
import subprocess
from contextlib import ExitStack
from importlib import metadata

import pytest

from tests.compose.engine import docker, inspect
from tests.pages import blocks
from tests.support import wait_until
from tests.sweeps.rigs import assert_as_plain_runs, write_sweep

pytestmark = pytest.mark.compose

# The parties' images leave Ray out.
WITH_RAY = """
FROM fedsift-client
USER root
RUN uv pip install --python /opt/venv/bin/python --no-cache ray=={version}
USER 10001
HEALTHCHECK NONE
ENTRYPOINT ["sleep", "infinity"]
CMD []
"""
NODE_FOLDER = "/tmp/fedsift-node-10001"
# They are made in a container, as the image's build of PyTorch may not be this one.
PLAIN_RUNS = """
import json, fedsift
for index, cell in enumerate(json.load(open("out/sweep.json"))["cells"]):
    scene = fedsift.build(**cell["recipe"], out=f"scene-{index}")
    fedsift.run(scene=scene, out=f"plain/{index}", **cell["settings"] | {"workers": 1})
"""
GRID = """
    samples = 1000
    noise = "global-sym=0.2"
    strategy = ["chunked", "weighted-fedavg"]
    method = ["ce", "coteaching", "sift"]
    rounds = 10
"""


@pytest.fixture(scope="module")
def image(images, tmp_path_factory):
    context = tmp_path_factory.mktemp("ray")
    (context / "Dockerfile").write_text(WITH_RAY.format(version=metadata.version("ray")))
    docker("build", "--tag", "fedsift-ray", context)
    return "fedsift-ray"


@pytest.fixture
def nodes(image):
    """Yield the head and the other node. Each has one core, and their network leads nowhere."""
    network = f"fedsift-{secrets.token_hex(4)}"
    head, other = names = f"{network}-head", f"{network}-other"
    (page,) = [block for block in blocks("sweeps.md", "sh") if "ray start" in block]
    quiet, starts = page.replace("HEAD", head).split("\n\n")
    with ExitStack() as stack:
        docker("network", "create", "--internal", network)
        stack.callback(docker, "network", "rm", network)
        for name, start in zip(names, starts.splitlines(), strict=False):
            limits = "--cpus=1", "--shm-size=1g", f"--network={network}", "--workdir=/tmp"
            docker("run", "--detach", "--init", f"--name={name}", *limits, image)
            stack.callback(docker, "rm", "--force", name)
            docker("exec", name, "sh", "-ec", f"{quiet}\n{start}")
        yield head, other


def start_sweep(node, head, file):
    docker("cp", file, f"{node}:/tmp/sweep.toml")
    command = f"python -m fedsift sweep sweep.toml --out out --ray-address {head}:6379"
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(["docker", "exec", node, *command.split()], **pipes)


def files(node, pattern):
    return docker("exec", node, "find", "/tmp", "-path", pattern, "-ignore_readdir_race").split()


def assert_as_on_one_machine(node, folder):
    docker("exec", node, "python", "-c", PLAIN_RUNS)
    for name in ("out", "plain"):
        docker("cp", f"{node}:/tmp/{name}", folder / name)
    return assert_as_plain_runs(folder)


def test_both_nodes_train_and_every_run_comes_back(nodes, tmp_path):
    head, other = nodes
    assert [inspect(node)["Mounts"] for node in nodes] == [[], []]

    with start_sweep(other, head, write_sweep(tmp_path, GRID)) as sweep:
        said = sweep.communicate(timeout=600)[0]

    assert sweep.returncode == 0, said
    assert "2 node(s), 2 core(s)" in said
    assert len(assert_as_on_one_machine(other, tmp_path)) == 6
    for node in nodes:  # a node fetches a scene only for a cell that it trains
        assert files(node, f"{NODE_FOLDER}/scenes/*/client-0/inputs.npy")
        assert not files(node, f"{NODE_FOLDER}/*/truth")
    assert not files(head, "/tmp/out")


def test_the_cell_of_a_lost_node_goes_on_at_the_other(nodes, tmp_path):
    head, other = nodes
    long = 'samples = 1400\nrounds = 300\nmethod = ["ce", "sift"]'

    with start_sweep(head, head, write_sweep(tmp_path, long)) as sweep:
        wait_until(lambda: files(other, f"{NODE_FOLDER}/*/server.safetensors"), seconds=300)
        docker("kill", other)
        said = sweep.communicate(timeout=600)[0]

    assert sweep.returncode == 0, said
    assert "Its worker was lost" in said
    assert len(assert_as_on_one_machine(head, tmp_path)) == 2
