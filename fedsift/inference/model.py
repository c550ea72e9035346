"""A finished run's model, with the preprocessing that it was trained with."""

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import safetensors.torch
import torch
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError

from fed_protocol.job import Job
from fed_protocol.run_format import MODEL, RunConfig
from fed_protocol.settings import Settings
from fedsift_base.errors import InputError
from fedsift_base.events import Advanced, emit
from fedsift_base.registry import search_current_folder
from noisy_data.importing.unlabelled import read_unlabelled
from noisy_data.schema.task import Inputs, Task
from noisy_learning.data.preprocessing import Preprocessing
from noisy_learning.methods.base import Method
from noisy_learning.training.devices import keep_freed_memory, resolve_device

log = logging.getLogger("fedsift")


class TrainedModel:
    """A finished run's model, as `load_model` returns it.

    Attributes:
        classes: The class names, in the order of the outputs.
        module: The torch network, in eval mode. It takes normalised inputs, samples x channels x
            height x width, and gives logits, samples x classes.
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
            horizon=config.horizon,
            stepwise=config.stepwise,
        )
        self._task, self._augmentation = job.task, job.augmentation()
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

    def probabilities(self, data: str | Path | ArrayLike) -> NDArray[np.float32]:
        """Return each class's probability for new samples.

        Args:
            data: A path that `predict` takes, or an array: uint8 images of the run's size, samples
                x height x width (x channels), or a table's numbers, samples x columns, in the order
                of the training data.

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
            read = read_unlabelled(Path(data), self._task)
            logits = logits_of(self, read.inputs, read.task)
        else:
            logits = logits_of(self, self._task.input_type.from_array(data), self._task)
        return torch.from_numpy(logits).softmax(1).numpy()


def task_of(model: TrainedModel) -> Task:
    return model._task


def logits_of(model: TrainedModel, inputs: Inputs, own: Task) -> NDArray[np.float32]:
    """Return samples x classes. `own` is the task under which the `inputs` are stored."""
    none = np.empty((0, len(model.classes)), np.float32)
    return np.concatenate([none, *logits_by_batch(model, inputs, own)])


@torch.no_grad()
def logits_by_batch(
    model: TrainedModel, inputs: Inputs, own: Task
) -> Iterator[NDArray[np.float32]]:
    keep_freed_memory()
    preprocessing = Preprocessing(own, model._task, model._augmentation, model._device)
    for start in range(0, len(inputs), preprocessing.scoring_batch):
        end = min(start + preprocessing.scoring_batch, len(inputs))
        logits = model.module(preprocessing.of_rows(np.asarray(inputs[start:end]))).cpu().numpy()
        if not np.isfinite(logits).all():
            raise InputError("The run's model gives no finite output. Train with a lower --lr.")
        emit(Advanced(text=f"Scored {end} of {len(inputs)}.", done=end, total=len(inputs)))
        yield logits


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
