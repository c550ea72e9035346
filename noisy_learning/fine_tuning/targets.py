"""What `sift` trains on after a probe: each sample's true class, as far as its audit can tell."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from noisy_data.storage.shard import Shard
from noisy_learning.arrays import Arrays
from noisy_learning.data.samples import Batch, Samples
from noisy_learning.linear.audit import audit
from noisy_learning.linear.groups import with_groups
from noisy_learning.linear.record import fitted_labels
from noisy_learning.methods.base import Method, Moment, State


@dataclass(frozen=True)
class JudgedBatch(Batch):
    targets: Tensor  # samples x classes
    log_shares: Tensor  # of the classes at this client


class JudgedSamples(Samples):
    """Samples whose batches have soft targets, once `judge` has set them."""

    def judge(self, shard: Shard, embedded: Samples, probe: Arrays) -> None:
        """`embedded` is the shard as the probe reads it, and `probe` the arrays of its audit."""
        labels = self.labels.cpu().numpy()
        fitted = fitted_labels(probe, shard, labels)
        own = {} if fitted is None else {"fitted_labels": fitted}
        judge = with_groups(probe | own, shard.groups)
        found = audit(embedded.features, labels, judge, fitted is not None)
        self._targets = torch.from_numpy(found.probabilities).float().to(self.device)
        counts = self._targets.sum(0) + 1
        self._log_shares = (counts / counts.sum()).log()

    def batch(self, indices: Tensor, *, augment: bool = True) -> Batch:
        plain = super().batch(indices, augment=augment)
        targets = self._targets[indices]
        return JudgedBatch(plain.inputs, plain.labels, indices, targets, self._log_shares)


class ProbeTargets(Method):
    """Cross-entropy to the targets. Adding the client's class shares keeps its skew unlearnt."""

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        assert isinstance(batch, JudgedBatch)
        return nn.functional.cross_entropy(model(batch.inputs) + batch.log_shares, batch.targets)
