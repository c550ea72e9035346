"""From a front end and a network to an ONNX model."""

import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import onnx
import torch
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from fedsift.onnx_export.front_end import FrontEnd
from fedsift_base.errors import InputError

OPSET = 20  # the first with RegexFullMatch
FORMAT = 1  # of the inputs, the output and the metadata
OUTPUT = "probabilities"


class _Whole(nn.Module):
    def __init__(self, front_end: FrontEnd, network: nn.Module) -> None:
        super().__init__()
        self.front_end, self.network = front_end, network

    def forward(self, inputs: tuple[Tensor, ...]) -> Tensor:
        logits: Tensor = self.network(self.front_end(*inputs))
        return logits.float().softmax(1)


def to_onnx(
    front_end: FrontEnd, network: nn.Module, names: Mapping[str, list[str]]
) -> onnx.ModelProto:
    """Each list of `names` goes into the metadata, as JSON."""
    whole, examples = _Whole(front_end, network).eval(), front_end.examples
    if sum(each.nbytes for each in whole.state_dict().values()) > onnx.checker.MAXIMUM_PROTOBUF:
        raise InputError("An ONNX file holds up to 2 GB. Train with a smaller model or backbone.")
    try:
        with _quiet_exporter(), torch.no_grad():
            program = torch.onnx.export(
                whole,
                (tuple(examples.values()),),
                input_names=list(examples),
                output_names=[OUTPUT],
                dynamic_shapes=(tuple(front_end.axes[name] for name in examples),),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"torch cannot export this model: {cause}. A model must not branch on its inputs' "
            "values, and may use only operations that ONNX has. `fedsift predict` still runs it."
        ) from error
    assert program is not None
    ClearMetadataAndDocStringPass()(program.model)  # stack traces, with this machine's paths
    model: onnx.ModelProto = program.model_proto
    front_end.complete(model.graph)
    metadata = {"format": FORMAT, **names}
    onnx.helper.set_model_props(model, {key: json.dumps(value) for key, value in metadata.items()})
    onnx.checker.check_model(model)
    return model


@contextmanager
def _quiet_exporter() -> Iterator[None]:
    """It warns of its own internals, which a user can do nothing about."""
    loggers = [logging.getLogger(name) for name in ("torch.onnx", "onnxscript", "onnx_ir")]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.ERROR)
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)
