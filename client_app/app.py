"""The ClientApp: which handler answers which message."""

from collections.abc import Callable
from pathlib import Path

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp

from client_app import handlers
from client_app.guard import discreetly
from client_app.node import Node, RefusalError, is_deployed
from client_app.session import LocalClient, client_for
from fed_protocol import messages
from fed_protocol.settings import Settings
from fed_protocol.transport.stream.client import StreamClient
from noisy_data.storage.shard import open_shard
from noisy_learning.training.devices import torch_threads

APP_PATH = "client_app.app:app"
HANDLERS: dict[str, Callable[[LocalClient, Message], RecordDict]] = {
    messages.DESCRIBE: handlers.describe,
    messages.TRAIN: handlers.train,
    messages.PREPARE: handlers.prepare,
    messages.GRADIENT: handlers.gradient,
    messages.HANDOFF: handlers.handoff,
    messages.SUMMARISE: handlers.summarise,
    messages.EVALUATE: handlers.evaluate,
    messages.FINISH: handlers.finish,
}

app = ClientApp(mods=[discreetly])


@app.query("node")
def _node(message: Message, context: Context) -> Message:
    partitions = context.node_config.get("num-partitions")
    client = None
    if is_deployed(context):
        node = Node.of(context, Settings())
        client = node.facts(open_shard(node.shard))
        node.check_size(client.size)
    facts = messages.NodeFacts(
        partitions=None if partitions is None else int(partitions), client=client
    )
    return Message(messages.to_facts(facts), reply_to=message)


@app.query("stream")
def _stream(message: Message, context: Context) -> Message:
    """Serve a whole run from this process. Where to dial is the node's own choice."""

    def route(request: Message, context: Context) -> Message:
        is_node = request.metadata.message_type == messages.NODE
        return (_node if is_node else _answer)(request, context)

    config = context.node_config
    if "stream" not in config or "root-certificates" not in config:
        raise RefusalError("Its node config has no stream to dial. Use --grid flower.")
    authority = Path(str(config["root-certificates"])).read_bytes()
    token = messages.read_values(message)[messages.TOKEN]
    stream = StreamClient(str(config["stream"]), authority, context.node_id, token)
    if ending := stream.serve(lambda request: discreetly(request, context, route)):
        return Message(Error(messages.NODE_LOST, ending), reply_to=message)
    return Message(RecordDict(), reply_to=message)


def _answer(message: Message, context: Context) -> Message:
    client = client_for(message, context)
    with torch_threads(client.session.job.settings.threads):
        return Message(HANDLERS[message.metadata.message_type](client, message), reply_to=message)


for _message_type in HANDLERS:
    _category, *_action = _message_type.split(".")
    getattr(app, _category)(*_action)(_answer)
