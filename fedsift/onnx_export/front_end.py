"""What an export needs for each kind of input."""

import onnx
from torch import Tensor, nn


class FrontEnd(nn.Module):
    """From the file's inputs to what the run's network takes.

    Attributes:
        examples: By input, a tensor to trace with.
        axes: By input, the names of its axes that may have any length.
        described: By input, its type and shape in words.
        listed: Names that a caller needs, such as a table's columns, for the file's metadata.
        usage: Python that turns `samples` into `inputs`, with `{stem}` for the file's stem.
        limits: Where the file differs from `predict`.
        files: What goes beside the file, by suffix.
    """

    def __init__(self) -> None:
        super().__init__()
        self.examples: dict[str, Tensor] = {}
        self.axes: dict[str, dict[int, str]] = {}
        self.described: dict[str, str] = {}
        self.listed: dict[str, list[str]] = {}
        self.usage = ""
        self.limits: list[str] = []
        self.files: dict[str, bytes] = {}

    def complete(self, graph: onnx.GraphProto) -> None:
        """Add to the traced graph what torch cannot express."""


def as_head_reads(features: Tensor) -> Tensor:
    """A backbone's features as embeddings, times the root of their width."""
    scale: float = features.shape[1] ** 0.5
    return (nn.functional.normalize(features) * scale)[:, :, None, None]
