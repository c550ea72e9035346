"""A finished run's model, with the preprocessing that it was trained with."""

import logging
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
from fedsift_base.registry import search_current_folder
from noisy_data.importing.unlabelled import read_unlabelled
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
            logits = logits_of(self, read.inputs, read.task)
        else:
            logits = logits_of(self, self._task.input_type.from_array(data), self._task)
        return torch.from_numpy(logits).softmax(1).numpy()


def task_of(model: TrainedModel) -> Task:
    return model._task


@torch.no_grad()
def logits_of(model: TrainedModel, inputs: Inputs, own: Task) -> NDArray[np.float32]:
    """`own` is the task under which the `inputs` are stored."""
    keep_freed_memory()
    preprocessing = Preprocessing(own, model._task, model._augmentation, model._device)
    logits = np.empty((len(inputs), len(model.classes)), np.float32)
    for start in range(0, len(inputs), preprocessing.scoring_batch):
        end = min(start + preprocessing.scoring_batch, len(inputs))
        batch = preprocessing.of_rows(np.asarray(inputs[start:end]))
        logits[start:end] = model.module(batch).cpu().numpy()
        log.info("Scored %d of %d.", end, len(inputs), extra={"progress": (end, len(inputs))})
    if not np.isfinite(logits).all():
        raise InputError("The run's model gives no finite output. Train again with a lower --lr.")
    return logits
