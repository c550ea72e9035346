"""The audit of a network: what is recorded while it scores a shard, and what the user is told."""

import copy
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from fedsift.inference.model import TrainedModel, logits_of_shard, untuned_embeddings
from noisy_data.schema.task import Ints
from noisy_data.storage.shard import HOLDOUT, Shard, ShardManifest
from noisy_learning.fine_tuning.model import LastBlocks
from noisy_learning.label_quality.audit import Verdicts, find_wrong_labels
from noisy_learning.label_quality.cross_check import Basis, cross_check

Rows = NDArray[np.float32]

WIDEST = 512
INSTEAD = (
    "For an audit by a model that never saw the label it judges, run again with --model linear "
    "--strategy lbfgs, and with --backbone auto for photos or text."
)
NO_SIGN = (
    "The inputs show no sign that the model has memorised wrong labels. A few such labels, or "
    "mistakes that follow the samples' content, would not show."
)
NOTES = {
    Basis.UNSEEN: "Judged by the model, which was not trained on these samples.",
    Basis.OUTPUTS: f"Judged by the model's outputs. {NO_SIGN}",
    Basis.FEATURES: f"Judged by the model, and by leave-one-out on its last features. {NO_SIGN}",
}
CAUTIONS = {
    Basis.INPUTS: (
        "The model clears labels that the inputs contradict: it has memorised them, or has learnt "
        "too little. So they were judged by leave-one-out on this shard's inputs, which never saw "
        f"a label but know less than all clients together. {INSTEAD}"
    ),
    Basis.UNCHECKED: (
        "The audit cannot tell whether the unflagged labels are right. The model may have "
        f"memorised them, and this shard's inputs say too little to check that. {INSTEAD}"
    ),
    Basis.TOO_FEW: (
        "The audit cannot tell whether the unflagged labels are right. The model may have "
        "memorised them, and this shard has too few samples for its classes, or only one class, "
        f"to check that. {INSTEAD}"
    ),
}


def judge_network(model: TrainedModel, shard: Shard, labels: Ints) -> tuple[Rows, Verdicts, Basis]:
    """Return the shard's logits, the verdicts, and what those rest on."""
    folder = shard.folder.resolve()
    if folder.name == HOLDOUT and (folder.parent / ShardManifest.FILE).is_file():
        logits = logits_of_shard(model, shard)
        return logits, find_wrong_labels(logits, labels), Basis.UNSEEN
    logits, features, inputs = recorded(model, lambda scorer: logits_of_shard(scorer, shard))
    if (embeddings := untuned_embeddings(model, shard)) is not None:
        inputs = embeddings
    return logits, *cross_check(logits, features, inputs, labels, shard.groups)


def recorded(
    model: TrainedModel, score: Callable[[TrainedModel], Rows]
) -> tuple[Rows, Rows | None, Rows]:
    """Return the logits that `score` gives, the penultimate features if any, and the inputs."""
    watched, recorder = copy.copy(model), _Recorder(model.module)
    watched.module = recorder
    logits = score(watched)
    has_features = len(recorder.features) == len(recorder.inputs)
    features = np.concatenate(recorder.features) if has_features else None
    if isinstance(model.module, LastBlocks) and features is not None:
        return logits, features, features  # hidden states are no measure of likeness
    return logits, features, np.concatenate(recorder.inputs)


class _Recorder(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network
        self.inputs: list[Rows] = []
        self.features: list[Rows] = []

    def forward(self, inputs: Tensor) -> Tensor:
        self.inputs.append(_narrowed(inputs))
        # The latest linear layer's input, by its output's shape
        last: dict[torch.Size, Tensor] = {}

        def keep(_: nn.Module, read: tuple[Tensor, ...], output: Tensor) -> None:
            if read and output.ndim == 2:
                last[output.shape] = read[0]

        layers = (layer for layer in self.network.modules() if isinstance(layer, nn.Linear))
        hooks = [layer.register_forward_hook(keep) for layer in layers]
        try:
            logits: Tensor = self.network(inputs)
        finally:
            for hook in hooks:
                hook.remove()
        if logits.shape in last:
            self.features.append(_narrowed(last[logits.shape]))
        return logits


def _narrowed(batch: Tensor) -> Rows:
    """Add up wide rows' columns with random signs, which keeps distances to within about 5%."""
    rows = batch.flatten(1).float()
    if rows.shape[1] <= WIDEST:
        return rows.cpu().numpy().copy()
    signed = rows * _signs(rows.shape[1]).to(rows.device)
    padded = nn.functional.pad(signed, (0, -rows.shape[1] % WIDEST))
    return padded.reshape(len(rows), -1, WIDEST).sum(1).cpu().numpy()


@lru_cache(maxsize=2)
def _signs(width: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).choice(np.array([-1, 1], np.float32), width))
