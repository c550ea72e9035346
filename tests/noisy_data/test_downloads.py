"""torchvision's downloader, with its addresses turned to a server on the loopback interface."""

import hashlib
import socket
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import numpy as np
import pytest
from torchvision import datasets

from fedsift_base import timeouts
from fedsift_base.errors import InputError
from noisy_data.datasets import load_dataset
from tests.noisy_data.makers import pack, write_cifar10, write_cifar100, write_mnist, write_svhn


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.path.startswith("/garbled/"):
            self.wfile.write(b"not HTTP\r\n")
        else:
            super().do_GET()

    def log_message(self, *arguments):
        pass


@pytest.fixture
def site(tmp_path, monkeypatch):
    folder = tmp_path / "site"
    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        server.requests, url = [], f"http://127.0.0.1:{server.server_port}/"
        monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        publish(folder, url, monkeypatch)
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        yield SimpleNamespace(folder=folder, requests=server.requests, cache=tmp_path / "cache")
        server.shutdown()
        thread.join()


def publish(folder, url, monkeypatch):
    def md5(name):
        return hashlib.md5((folder / name).read_bytes()).hexdigest()

    write_svhn(write_mnist(folder, zipped=True))
    for remote in (datasets.MNIST, datasets.FashionMNIST):
        monkeypatch.setattr(remote, "mirrors", [f"{url}garbled/", url])
        monkeypatch.setattr(remote, "resources", [(n, md5(n)) for n, _ in remote.resources])
    names = {split: f"{split}_32x32.mat" for split in ("train", "test")}
    listed = {split: [url + name, name, md5(name)] for split, name in names.items()}
    monkeypatch.setattr(datasets.SVHN, "split_list", listed)
    for remote, write in ((datasets.CIFAR10, write_cifar10), (datasets.CIFAR100, write_cifar100)):
        pack(write(folder), folder / remote.filename)
        monkeypatch.setattr(remote, "url", url + remote.filename)
        monkeypatch.setattr(remote, "tgz_md5", md5(remote.filename))


@pytest.mark.parametrize("name", ["mnist", "fashion-mnist", "svhn", "cifar10", "cifar100"])
def test_a_data_set_is_downloaded_once(site, name, capsys):
    local = load_dataset(name, site.folder)
    assert not site.requests

    fetched = load_dataset(name)
    assert site.requests
    site.requests.clear()
    cached = load_dataset(name)

    assert not site.requests
    assert np.array_equal(fetched.train_inputs, local.train_inputs)
    assert np.array_equal(cached.test_labels, local.test_labels)
    assert capsys.readouterr().out == ""


def test_a_damaged_cache_is_fetched_again(site):
    first = load_dataset("mnist")
    (cached,) = site.cache.rglob("train-images*")
    cached.write_bytes(cached.read_bytes()[:100])

    assert np.array_equal(load_dataset("mnist").train_inputs, first.train_inputs)


@pytest.mark.parametrize(("content", "cause"), [(None, "404"), (b"wrong", "corrupted")])
def test_a_failed_download_names_the_cause_and_the_way_round(site, content, cause):
    served = site.folder / "test_32x32.mat"
    served.unlink()
    if content:
        served.write_bytes(content)

    with pytest.raises(InputError, match=f"Could not download svhn.*--source.*{cause}"):
        load_dataset("svhn")


@pytest.mark.parametrize("name", ["cifar10n", "cifar100n", "clothing1m", "webvision"])
def test_the_others_say_where_their_files_come_from(site, name):
    with pytest.raises(InputError, match=r"authors.*--source"):
        load_dataset(name)
    assert not site.requests


def test_a_server_that_never_answers_is_given_up(site, monkeypatch):
    monkeypatch.setattr(timeouts, "SILENT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setattr(datasets.CIFAR10, "url", f"http://127.0.0.1:{silent.getsockname()[1]}/")

        with pytest.raises(InputError, match=r"--source.*timed out"):
            load_dataset("cifar10")

    assert socket.getdefaulttimeout() is None
