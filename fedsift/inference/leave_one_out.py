"""The audit of a run whose head can be refitted without any one sample."""

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from fed_protocol.run_format import AUDIT, RunConfig
from fedsift.inference.model import TrainedModel, features_of_shard, folder_of
from fedsift_base.errors import InputError
from noisy_data.schema.task import Ints
from noisy_data.storage.shard import Shard
from noisy_learning.label_quality.audit import Verdicts
from noisy_learning.linear.audit import audit
from noisy_learning.linear.groups import with_groups
from noisy_learning.linear.noise import can_tell
from noisy_learning.linear.record import fitted_labels

LEAST_PROBABILITY = 1e-30  # keeps the log odds finite


def leave_one_out(model: TrainedModel, shard: Shard, labels: Ints) -> tuple[Verdicts, bool] | None:
    """Judge each of the `labels` by the pooled head without its sample, or its whole group.

    Also return whether the head knows enough to tell. Return None for other runs.
    """
    file = folder_of(model) / AUDIT
    if RunConfig.read(folder_of(model)).settings.get("strategy") != "lbfgs":
        return None
    try:
        stored = safetensors.numpy.load_file(file)
    except (OSError, SafetensorError) as error:
        raise InputError(
            f"{file} is missing or damaged. `fedsift resume` writes it again."
        ) from error
    fitted = fitted_labels(stored, shard, labels)
    own = {} if fitted is None else {"fitted_labels": fitted}
    judge = with_groups(stored | own, shard.groups)
    found = audit(features_of_shard(model, shard), labels, judge, fitted is not None)
    # 1 - wrong would round to 0 for the surest, and lose their order.
    right = found.probabilities[np.arange(len(labels)), labels].astype(float)
    log_odds = np.log(found.wrong + LEAST_PROBABILITY) - np.log(right + LEAST_PROBABILITY)
    return Verdicts(log_odds, found.suggested, found.flagged), can_tell(judge)
