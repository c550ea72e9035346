"""A grid that records all that the server receives, and can lose or delay any reply."""

import numpy as np
from safetensors.numpy import load_file

from client_app.app import app
from fed_protocol import messages as m
from fed_protocol.settings import Settings
from fed_protocol.terms import Terms
from fed_protocol.transport.local import LocalGrid
from fed_protocol.transport.workers import InProcess
from server_app.runner.coordinator import run_on_grid
from server_app.runner.launch import new_launch, resumed_launch

FIRST_NODE = 2


class Recorder(InProcess):
    """`fate(client, request)` may say "lost" (it never runs) or "late" (its reply is not used)."""

    def __init__(self, fate=lambda client, request: None):
        super().__init__(app)
        self.fate = fate
        self.requests, self.seen = {}, []

    def submit(self, message, context):
        fate = self.fate(message.metadata.dst_node_id - FIRST_NODE, message)
        self.requests[message.metadata.message_id] = message, fate
        if fate != "lost":
            super().submit(message, context)

    def collect(self, message_id):
        if (reply := super().collect(message_id)) is None:
            return None
        request, fate = self.requests[message_id]
        self.seen.append((request.metadata.dst_node_id - FIRST_NODE, request, reply))
        return None if fate == "late" else reply

    def masked(self):
        """Each masked reply as (client, terms, words)."""
        return [
            (client, Terms.of(request), m.read_arrays(reply, "masked")["words"])
            for client, request, reply in self.seen
            if request.metadata.message_type in m.OPERATION_TYPES and "masked" in reply.content
        ]

    def opened(self):
        """The seeds that the server was given, by exchange."""
        return {
            Terms.of(request).number: m.read_arrays(reply, "masked")["seeds"]
            for _, request, reply in self.seen
            if request.metadata.message_type == m.UNMASK
        }


def run_recorded(recorder, scene, out, *, resume=False, clients=4, **settings):
    values = {"scene": scene, "out": out, "rounds": 2, "batch_size": 32, "timeout": 0.01}
    if resume:
        launch = resumed_launch(out, settings, "local")
    else:
        launch = new_launch(Settings.parse(values | settings), "local")
    with LocalGrid(recorder, [{"partition-id": index} for index in range(clients)]) as grid:
        return run_on_grid(launch, grid)


def once(fate, client, is_wanted):
    """That fate, for the first wanted request to that client."""
    met = []

    def decide(asked, request):
        if asked == client and is_wanted(request) and not met:
            met.append(request)
            return fate
        return None

    return decide


def of_type(message_type):
    return lambda request: request.metadata.message_type == message_type


def weights(run):
    tensors = load_file(run / "model.safetensors")
    return np.concatenate([tensors[name].ravel() for name in sorted(tensors)])
