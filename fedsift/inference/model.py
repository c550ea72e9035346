"""A finished run's model, with the preprocessing that it was trained with."""

import logging
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError
from torch import Tensor

from fed_protocol.job import Job
from fed_protocol.run_format import AT_A_CLIENT, MODEL, OWN_MODELS, Calibration, RunConfig
from fed_protocol.settings import Settings
from fedsift.deployment.folders import ClientFolder
from fedsift.inference.categories import warn_of_unseen_categories
from fedsift_base.errors import InputError, raise_all
from fedsift_base.events import Advanced, emit
from fedsift_base.registry import search_current_folder
from noisy_data.importing.unlabelled import Unlabelled, read_unlabelled
from noisy_data.schema.agreement import differences
from noisy_data.schema.task import Inputs, Task
from noisy_data.storage.scene import SceneManifest
from noisy_data.storage.shard import Shard, ShardManifest, open_shard
from noisy_learning.backbones.embedding import embed
from noisy_learning.backbones.finding import locate, locate_held
from noisy_learning.backbones.hub import is_hub_name
from noisy_learning.backbones.shards import embedded
from noisy_learning.backbones.spec import Backbone
from noisy_learning.data.preprocessing import Preprocessing
from noisy_learning.data.samples import Samples
from noisy_learning.methods.base import Method
from noisy_learning.training.devices import keep_freed_memory, resolve_device, strict_float32

HELD_STATES = 2**25

log = logging.getLogger("fedsift")


class TrainedModel:
    """A finished run's model, as `load_model` returns it.

    Attributes:
        classes: The class names, in the order of the outputs.
        module: The torch network, in eval mode. It takes normalised inputs, samples x channels x
            height x width, and gives logits, samples x classes. With a backbone it is the head
            alone, and takes embeddings times the root of their width, samples x width x 1 x 1.
            After fine-tuning it is the last blocks too, and takes their hidden states likewise.
            The logits are calibrated: a forward hook divides them by the run's temperature.
    """

    def __init__(self, run: Path, device: str) -> None:
        config = RunConfig.read(run)
        if not (run / MODEL).is_file():
            raise InputError(f"{run} has no model, as the run has not finished. Resume it first.")
        search_current_folder()
        self._device = resolve_device(device)
        job = Job(
            run_id=config.run_id,
            launch_id="",
            settings=Settings.parse(config.settings),
            task=config.task,
            backbone=config.backbone,
            probe=config.probe,
            splines=config.splines,
            horizon=config.horizon,
            stepwise=config.stepwise,
        )
        self._task, self._job = config.task, job
        self._run, self._backbone = run, _backbone(run, config)
        self.classes = job.task.classes
        method, missing = _builder(job, config.method_builds_model)
        self.module = job.blueprint().network(method, 0, self._device).module.eval()
        try:
            self.module.load_state_dict(safetensors.torch.load_file(run / MODEL))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise missing or InputError(
                f"{run / MODEL} is damaged, or belongs to another run. Restore it from a copy."
            ) from error
        if missing:
            log.warning("%s Going on without it, as the weights fit the plain model.", missing)
        self._calibration = Calibration.of_run(run)
        if self._calibration.temperature != 1:
            # Unlike a wrapper, a hook leaves the network's attributes and state_dict as they are.
            self.module.register_forward_hook(partial(_scaled, self._calibration.temperature))
        if config.settings.get("strategy") == "local":
            log.warning(
                "Each client of this run trained alone, and this is the largest one's model. "
                "All are in %s.",
                run / OWN_MODELS,
            )

    def probabilities(self, data: str | Path | ArrayLike) -> NDArray[np.float32]:
        """Return each class's probability for new samples.

        Args:
            data: A path that `predict` takes, or an array: uint8 images of the run's size, samples
                x height x width (x channels); a table's numbers, samples x columns, in the order
                of the training data; or a list of texts. A single str is a path.

        Returns:
            float32, samples x classes, in the order of `classes`. Each row sums to 1.

        Raises:
            InputError: If the data is not of the kind that the model was trained on.

        Example:
            >>> model = fedsift.load_model("runs/scans")
            >>> shares = model.probabilities("new-scans")
            >>> [model.classes[best] for best in shares.argmax(1)]
        """
        if isinstance(data, str | Path):
            _, batches = logits_of_path(self, Path(data))
        else:
            new = Unlabelled((), self._task.input_type.from_array(data), self._task)
            batches = logits_of_new(self, new)
        logits = np.concatenate([np.empty((0, len(self.classes)), np.float32), *batches])
        return torch.from_numpy(logits).softmax(1).numpy()


def _scaled(temperature: float, module: object, inputs: object, logits: Tensor) -> Tensor:
    return logits / temperature


def calibration_of(model: TrainedModel) -> Calibration:
    return model._calibration


def backbone_of(model: TrainedModel) -> Backbone | None:
    return model._backbone


def task_of(model: TrainedModel) -> Task:
    """The task of the files that the model reads, before any backbone."""
    return model._task


def read_new(model: TrainedModel, path: Path, **flags: Any) -> Unlabelled:
    return read_unlabelled(path, model._task, for_backbone=model._backbone is not None, **flags)


def logits_of_path(
    model: TrainedModel, path: Path, **flags: Any
) -> tuple[Sequence[str], Iterator[NDArray[np.float32]]]:
    """The names of a shard's samples or of a user's files', and their logits in batches."""
    if (path / SceneManifest.FILE).is_file():
        raise InputError(f"{path} is a scene. Pass one shard, such as {path / 'test'}.")
    if not (path / ShardManifest.FILE).is_file():
        new = read_new(model, path, **flags)
        warn_of_unseen_categories(new.inputs, new.task, model._task)
        return new.names, logits_of_new(model, new)
    if given := [f"--{name.replace('_', '-')}" for name, value in flags.items() if value]:
        raise InputError(f"{path} is a shard, which was read on import. Drop {', '.join(given)}.")
    shard = open_shard(path)
    unlabelled = shard.manifest.task.model_copy(update={"classes": model.classes})
    raise_all(f"{path} {problem}." for problem in differences(unlabelled, model._task))
    warn_of_unseen_categories(shard.inputs, unlabelled, model._task)
    return shard.names, calibrated_logits(model, shard)


def logits_of_new(model: TrainedModel, new: Unlabelled) -> Iterator[NDArray[np.float32]]:
    """Yield batches of samples x classes. Nothing of new samples is kept in the cache."""
    if model._backbone is None:
        return _logits(model, new.inputs, new.task)
    return _through_backbone(model, model._backbone, new.originals())


def _through_backbone(
    model: TrainedModel, backbone: Backbone, originals: Sequence[Any]
) -> Iterator[NDArray[np.float32]]:
    job, total = model._job, len(originals)
    # Hidden states are too large to hold for all samples at once.
    size = HELD_STATES // backbone.spec.cut.size + 1 if backbone.spec.cut else max(total, 1)
    for start in range(0, total, size):
        rows = range(start, min(start + size, total))
        part = originals if size >= total else [originals[row] for row in rows]
        vectors = embed(backbone, part, device=model._device, precision=job.settings.precision)
        yield from _logits(model, vectors, job.model_task)


def as_model_reads(model: TrainedModel, shard: Shard) -> Shard:
    """The shard itself or, if the model has a backbone, the shard of its embeddings."""
    return embedded(shard, model._backbone, model._device, model._job.settings.precision)


def untuned_embeddings(model: TrainedModel, shard: Shard) -> NDArray[np.float32] | None:
    """After fine-tuning, those that the probe read. No label has shaped them."""
    if not (model._backbone and model._backbone.spec.cut):
        return None
    whole, precision = model._backbone.whole(), model._job.settings.precision
    return embedded(shard, whole, model._device, precision).embeddings


def folder_of(model: TrainedModel) -> Path:
    return model._run


def features_of_shard(model: TrainedModel, shard: Shard) -> NDArray[np.float32]:
    job, cpu = model._job, torch.device("cpu")
    return Samples(as_model_reads(model, shard), job.model_task, job.augmentation(), cpu).features


def logits_of_shard(model: TrainedModel, shard: Shard) -> NDArray[np.float32]:
    """Return samples x classes, as the network gives them before calibration."""
    logits = np.concatenate(list(calibrated_logits(model, shard)))
    return np.asarray(logits * model._calibration.temperature)


def calibrated_logits(model: TrainedModel, shard: Shard) -> Iterator[NDArray[np.float32]]:
    """Yield batches of samples x classes."""
    read = as_model_reads(model, shard)
    return _logits(model, read.inputs, read.manifest.task)


@torch.no_grad()
def _logits(model: TrainedModel, inputs: Inputs, own: Task) -> Iterator[NDArray[np.float32]]:
    keep_freed_memory()
    job = model._job
    preprocessing = Preprocessing(own, job.model_task, job.augmentation(), model._device)
    for start in range(0, len(inputs), preprocessing.scoring_batch):
        end = min(start + preprocessing.scoring_batch, len(inputs))
        batch = preprocessing.of_rows(np.asarray(inputs[start:end]))
        with strict_float32(job.settings.precision, model._device):
            logits = model.module(batch).cpu().numpy()
        if not np.isfinite(logits).all():
            raise InputError("The run's model gives no finite output. Train with a lower --lr.")
        emit(Advanced(text=f"Scored {end} of {len(inputs)}.", done=end, total=len(inputs)))
        yield logits


def _backbone(run: Path, config: RunConfig) -> Backbone | None:
    if (spec := config.backbone) is None:
        return None
    if config.on == AT_A_CLIENT:  # it takes no download or path from the coordinator, even now
        parties = (ClientFolder(folder) for folder in run.resolve().parents)
        held = next((each.backbones() for each in parties if each.settings_file.is_file()), [])
        return locate_held(spec, [*held, "auto", *filter(is_hub_name, [spec.name])])
    if spec.revision is None:  # a deployment's executor saw the folder in another place
        spec = spec.model_copy(update={"name": config.settings["backbone"]})
    return locate(spec)


def _builder(job: Job, method_builds_model: bool | None) -> tuple[Method, InputError | None]:
    """Return a method that builds the run's network and, if that is a guess, why."""
    plain = job.settings.changed({"method": "ce", "method-options": ""})
    substitute = job.model_copy(update={"settings": plain}).method()
    try:
        return substitute if method_builds_model is False else job.method(), None
    except InputError as error:
        if method_builds_model:
            raise
        return substitute, error  # the run does not say, so its weights must decide
