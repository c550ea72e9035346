import shutil
import socket

import pytest

import fedsift
from fedsift.deployment.folders import ClientFolder, CoordinatorFolder
from tests.diagnostics.servers import forget_proxies
from tests.loopback import free_ports, set_client_options


@pytest.fixture(autouse=True)
def _nothing_leaves_this_machine(monkeypatch):
    def look_up(host, *arguments, **keywords):
        if not host.startswith("127.0.0.") and host != "localhost":
            raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
        return real(host, *arguments, **keywords)

    real = socket.getaddrinfo
    monkeypatch.setattr(socket, "getaddrinfo", look_up)
    forget_proxies(monkeypatch)


@pytest.fixture(scope="module")
def provisioned(tmp_path_factory):
    """Nothing serves it."""
    out = tmp_path_factory.mktemp("provisioned") / "fed"
    fedsift.provision_init(host=f"127.0.0.1:{free_ports()}", clients="north", out=out)
    set_client_options(out / "clients" / "north", device="cpu", backbones=[])
    return out


@pytest.fixture
def root(provisioned, tmp_path):
    return shutil.copytree(provisioned, tmp_path / "fed", ignore=shutil.ignore_patterns("image"))


@pytest.fixture
def client(root):
    return ClientFolder(root / "clients" / "north")


@pytest.fixture
def coordinator(root):
    return CoordinatorFolder.find(root)
