"""The real stream, with TLS, between threads of one process. Only Flower is stood in for."""

import threading
from contextlib import contextmanager
from unittest import mock

from flwr.app import Context, RecordDict

from client_app import app as client
from fed_protocol.transport.direct import DirectGrid
from fed_protocol.transport.flower_private import NodeInfo, Run, ensure_identity
from fedsift.deployment.keys import Authority
from fedsift.simulation.superlink import free_port
from noisy_learning.training.devices import torch_threads
from server_app.clients.site import Site
from server_app.runner.deployed import run_deployed


class ThreadedFlower(DirectGrid):
    def __init__(self, nodes):
        super().__init__(Run.create_empty(ensure_identity()))
        self.nodes = dict(enumerate(nodes, 2))
        self.offline = set()
        self._replies, self._threads = {}, []

    def get_node_ids(self):
        return [node for node, config in self.nodes.items() if config["name"] not in self.offline]

    def get_nodes(self):
        return [NodeInfo(node_id=n, name=self.nodes[n]["name"]) for n in self.get_node_ids()]

    def submit(self, message):
        def answer():
            context = Context(1, node, self.nodes[node], RecordDict(), {})
            self._replies[message.metadata.message_id] = client.app(message, context)

        node = message.metadata.dst_node_id
        self._threads.append(threading.Thread(target=answer, daemon=True))
        self._threads[-1].start()

    def pull_messages(self, message_ids):
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def close(self):
        for thread in self._threads:
            thread.join(10)
            assert not thread.is_alive()


class Threads:
    def __init__(self, folder, shards, test):
        authority, port = Authority(), free_port()
        server = authority.for_server(["127.0.0.1"])
        self.folder = folder
        self.site = Site(
            runs=folder,
            test=test,
            roster=folder / "roster",
            stream_address=f"127.0.0.1:{port}",
            certificate=folder / "server.crt",
            key=folder / "server.key",
        )
        self.site.roster.mkdir(parents=True)
        self.site.certificate.write_bytes(server.certificate)
        self.site.key.write_bytes(server.key)
        (folder / "ca.crt").write_bytes(authority.certificate)
        self.nodes = {}
        for shard in shards:
            (self.site.roster / f"{shard.name}.pub").touch()
            self.nodes[shard.name] = {
                "name": shard.name,
                "shard": str(shard),
                "state-dir": str(folder / shard.name),
                "allow-gradients": True,
                "min-chunk": 1,
                "stream": self.site.stream_address,
                "root-certificates": str(folder / "ca.crt"),
            }
        self.flower = ThreadedFlower(self.nodes.values())
        self.tamper = lambda name, request, reply: reply

    def allow(self, *imports):
        for config in self.nodes.values():
            config["allow-imports"] = ",".join(imports)

    def run(self, resume="", **settings):
        defaults = {} if resume else {"out": "run", "rounds": 2, "batch_size": 32}
        with self.in_turn(), torch_threads(1):
            try:
                run_deployed(self.flower, defaults | settings, resume, self.site)
            finally:
                self.flower.close()
        return self.folder / (resume or (defaults | settings)["out"])

    @contextmanager
    def in_turn(self):
        """The clients of one process share a model, so they must not compute at once."""
        lock, node_for = threading.Lock(), client.node_for

        def locked(handler):
            def answer(local, request):
                with lock:
                    reply = handler(local, request)
                return self.tamper(local.policy.name, request, reply)

            return answer

        def one_node_for(*arguments):
            with lock:
                return node_for(*arguments)

        handlers = {kind: locked(handler) for kind, handler in client.HANDLERS.items()}
        with (
            mock.patch.dict(client.HANDLERS, handlers),
            mock.patch.object(client, "node_for", one_node_for),
        ):
            yield
