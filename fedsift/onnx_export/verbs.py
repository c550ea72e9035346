"""The verb that exports a finished run's model."""

from pathlib import Path

from fed_protocol.job import Job
from fedsift.inference.model import TrainedModel, backbone_of, folder_of
from fedsift.inference.verbs import load_model
from fedsift.onnx_export.card import model_card
from fedsift.onnx_export.front_end import FrontEnd
from fedsift.onnx_export.images import ImageBackboneFrontEnd, PixelFrontEnd
from fedsift.onnx_export.tables import TableFrontEnd
from fedsift.onnx_export.text import TextFrontEnd
from fedsift.onnx_export.tracing import to_onnx
from fedsift_base.errors import InputError
from fedsift_base.events import log
from fedsift_base.files import check_file, write_file
from noisy_learning.backbones.embedding import CPU, Embedder
from noisy_learning.backbones.images import ImageEncoder
from noisy_learning.backbones.spec import Backbone
from noisy_learning.backbones.text import TextEncoder
from noisy_learning.fine_tuning.model import LastBlocks
from noisy_learning.models.blueprint import _in_bfloat16

CARD = ".card.md"


def export(run: str | Path, *, out: str | Path, force: bool = False) -> Path:
    """Write a run's model as one ONNX file, with its preprocessing, backbone and calibration.

    The file takes uint8 images, a table's numbers and categories, or a text's tokens. It gives
    `probabilities`, float32 samples x classes. A model card goes beside it as `.card.md`, with the
    inputs, the data's sizes, the scores, the settings and the limits. So does a text model's
    tokenizer, as `.tokenizer.json`.

    Args:
        run: A finished run's folder, or a client's copy of one.
        out: The `.onnx` file to write.
        force: Whether to replace files that exist.

    Returns:
        The ONNX file's path.

    Raises:
        InputError: If the run is unfinished, a file exists, or ONNX cannot express the model.

    Example:
        >>> file = fedsift.export("runs/mnist", out="mnist.onnx")
        >>> images = np.zeros((5, 28, 28, 1), np.uint8)
        >>> onnxruntime.InferenceSession(file).run(None, {"images": images})[0].shape
        (5, 10)
    """
    file = Path(out)
    check_file(file, "--out", (".onnx",), force)
    model = load_model(run)
    front_end = _front_end(model._job, backbone_of(model))
    card = model_card(folder_of(model), model._job, front_end, file)
    beside = {CARD: card.encode(errors="replace"), **front_end.files}
    for suffix in beside:
        check_file(file.with_suffix(suffix), "--out", (Path(suffix).suffix,), force)
    _leave_bfloat16(model)
    graph = to_onnx(front_end, model.module, {"classes": list(model.classes), **front_end.listed})
    write_file(file, graph.SerializeToString())
    for suffix, content in beside.items():
        write_file(file.with_suffix(suffix), content)
    others = " and ".join(str(file.with_suffix(suffix)) for suffix in beside)
    log.info("Wrote %s, with %s.", file, others)
    return file


def _front_end(job: Job, backbone: Backbone | None) -> FrontEnd:
    encoder = backbone and Embedder(backbone, 0, CPU, "fp32", None).encoder
    if isinstance(encoder, TextEncoder):
        return TextFrontEnd(encoder)
    if isinstance(encoder, ImageEncoder):
        return ImageBackboneFrontEnd(job.task, encoder, job.backbone.cut if job.backbone else None)
    if job.task.input_type.is_image:
        return PixelFrontEnd(job.task, job.augmentation())
    if job.task.columns:
        return TableFrontEnd(job.task)
    raise InputError(f"fedsift cannot export a model of {job.task.input_type.noun}.")


def _leave_bfloat16(model: TrainedModel) -> None:
    """A run in bf16 wraps its models' `forward`, and few runtimes compute in that type."""
    for layer in model.module.modules():
        if getattr(layer.forward, "func", None) is _in_bfloat16:
            del layer.forward
        if isinstance(layer, LastBlocks):
            layer.precision = "fp32"
