"""How large a reply may be. The stream and the engine's screening both ask here."""

from flwr.app import ConfigRecord, Message

REPLY_LIMIT = "reply-limit"  # key in a request's "config" record: the bytes that its reply holds
DEFAULT_REPLY_ALLOWANCE = 4 * 2**20  # without that key, a reply may outgrow its request by this
FRAMING_SLACK = 2**18  # on top of a declared limit, for names, array headers and metrics


def content_bytes(message: Message) -> int:
    return sum(record.count_bytes() for record in message.content.values())


def max_reply_bytes(request: Message) -> int:
    config = request.content.get("config")
    declared = config.get(REPLY_LIMIT) if isinstance(config, ConfigRecord) else None
    if isinstance(declared, int):
        return declared + FRAMING_SLACK
    return content_bytes(request) + DEFAULT_REPLY_ALLOWANCE
