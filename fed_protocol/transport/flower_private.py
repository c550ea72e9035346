"""Every touch of Flower that is not public API. The pin on Flower's version guards these."""

from flwr.app import Message
from flwr.proto.node_pb2 import NodeInfo
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

__all__ = ["NodeInfo", "Run", "ensure_identity", "set_message_id"]

SERVER_NODE_ID = 1


def ensure_identity() -> int:
    """Let messages be made outside a Flower run, and return the run's id. A real run's is kept."""
    try:
        return TaskIdentity.run_id
    except RuntimeError:
        TaskIdentity.task_id, TaskIdentity.run_id, TaskIdentity.node_id = 1, 1, SERVER_NODE_ID
        return TaskIdentity.run_id


def set_message_id(message: Message, message_id: str) -> None:
    message.metadata.__dict__["_message_id"] = message_id
