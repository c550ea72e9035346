"""The ClientApp: which handler answers which message."""

from collections.abc import Callable

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from client_app import handlers
from client_app.session import LocalClient, client_for
from fed_protocol import messages
from noisy_learning.devices import torch_threads

APP_PATH = "client_app.app:app"
HANDLERS: dict[str, Callable[[LocalClient, Message], RecordDict]] = {
    messages.DESCRIBE: handlers.describe,
    messages.TRAIN: handlers.train,
    messages.PREPARE: handlers.prepare,
    messages.GRADIENT: handlers.gradient,
    messages.HANDOFF: handlers.handoff,
    messages.SUMMARISE: handlers.summarise,
    messages.EVALUATE: handlers.evaluate,
}

app = ClientApp()


@app.query("node")
def _node(message: Message, context: Context) -> Message:
    partitions = context.node_config.get("num-partitions")
    facts = messages.NodeFacts(
        partitions=None if partitions is None else int(partitions),
        has_own_shard="shard" in context.node_config,
    )
    return Message(messages.to_facts(facts), reply_to=message)


def _answer(message: Message, context: Context) -> Message:
    client = client_for(message, context)
    with torch_threads(client.session.job.settings.threads):
        return Message(HANDLERS[message.metadata.message_type](client, message), reply_to=message)


for _message_type in HANDLERS:
    _category, *_action = _message_type.split(".")
    getattr(app, _category)(*_action)(_answer)
