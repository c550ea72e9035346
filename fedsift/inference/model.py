"""A finished run's model, with the preprocessing that it was trained with."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from numpy.typing import ArrayLike, NDArray
from safetensors import SafetensorError

from fed_protocol.job import Job
from fed_protocol.run_format import MODEL, RunConfig
from fed_protocol.settings import Settings
from fedsift_base.errors import InputError
from fedsift_base.registry import search_current_folder
from noisy_data.importing.unlabelled import read_unlabelled
from noisy_data.schema.columns import CATEGORY, Column
from noisy_data.schema.task import Inputs, Task
from noisy_learning.data.preprocessing import Preprocessing
from noisy_learning.training.devices import keep_freed_memory, resolve_device

log = logging.getLogger("fedsift")


class TrainedModel:
    """`classes` names the outputs. `module` is the torch network, which takes normalised inputs."""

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
        self.module = job.blueprint().network(job.method(), 0, self._device).module.eval()
        try:
            self.module.load_state_dict(safetensors.torch.load_file(run / MODEL))
        except (OSError, SafetensorError, RuntimeError) as error:
            raise InputError(
                f"{run / MODEL} is damaged, or belongs to another run. Restore it from a copy."
            ) from error

    def probabilities(self, data: str | Path | ArrayLike) -> NDArray[np.float32]:
        """Return samples x classes, for a path that `predict` takes or for an array.

        An array holds uint8 images of the run's size, or a table's numbers in its columns' order.
        """
        if isinstance(data, str | Path):
            read = read_unlabelled(Path(data), self._task)
            logits = logits_of(self, read.inputs, read.columns)
        else:
            logits = logits_of(self, _checked(np.asarray(data), self._task), self._task.columns)
        return torch.from_numpy(logits).softmax(1).numpy()


def task_of(model: TrainedModel) -> Task:
    return model._task


@torch.no_grad()
def logits_of(
    model: TrainedModel, inputs: Inputs, columns: tuple[Column, ...]
) -> NDArray[np.float32]:
    """`columns` are those under which a table's `inputs` are stored."""
    keep_freed_memory()
    preprocessing = Preprocessing(columns, model._task, model._augmentation, model._device)
    logits = np.empty((len(inputs), len(model.classes)), np.float32)
    for start in range(0, len(inputs), preprocessing.scoring_batch):
        end = min(start + preprocessing.scoring_batch, len(inputs))
        batch = preprocessing.of_rows(np.asarray(inputs[start:end]))
        logits[start:end] = model.module(batch).cpu().numpy()
        log.info("Scored %d of %d.", end, len(inputs), extra={"progress": (end, len(inputs))})
    if not np.isfinite(logits).all():
        raise InputError("The run's model gives no finite output. Train again with a lower --lr.")
    return logits


def _checked(array: NDArray[Any], task: Task) -> NDArray[Any]:
    if any(column.kind == CATEGORY for column in task.columns):
        raise InputError("This model's table has categories, so pass a file instead of an array.")
    if task.columns:
        fits = array.shape[1:] == (len(task.columns),) and array.dtype.kind in "biuf"
        wanted = f"numbers, a row for each sample, of {', '.join(c.name for c in task.columns)}"
    else:
        array = array[..., None] if array.ndim == 3 else array
        fits = array.shape[1:] == task.shape and array.dtype == np.uint8
        wanted = f"uint8 images, samples x {' x '.join(map(str, task.shape))}"
    if not fits:
        raise InputError(f"The model takes {wanted}, not {array.dtype} of shape {array.shape}.")
    return array
