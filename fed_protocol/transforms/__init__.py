"""The chain between an operation's result and the wire. To add a link: a line in `TRANSFORMS`."""

from fed_protocol.transforms.base import Exchange, Transform
from fedsift_base.registry import look_up

# In the order in which a client applies them. Clipping goes by sample, so it is the operation's.
TRANSFORMS = {
    "noise": "fed_protocol.transforms.noise:Noise",
    "compress": "fed_protocol.transforms.compress:Compress",
    "mask": "fed_protocol.transforms.mask:Mask",
}


def chain(exchange: Exchange) -> list[Transform]:
    links = (look_up("transform", name, TRANSFORMS)(exchange) for name in TRANSFORMS)
    return [link for link in links if link.applies()]
