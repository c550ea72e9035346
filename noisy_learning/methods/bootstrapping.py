"""The three methods of "Unsupervised Label Noise Modeling and Loss Correction".

After a warm-up with mixup, each label gives way to the model's own prediction, as far as a
mixture over the client's losses doubts it.
"""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.dropout import _DropoutNd

from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import Arrays, ArraySpec
from noisy_learning.data.samples import Batch, Samples
from noisy_learning.methods.base import Method, Moment, State
from noisy_learning.methods.helpers import mixing, mixtures
from noisy_learning.methods.helpers.reports import FALLBACK, NOISE_RATE, single_numbers
from noisy_learning.methods.helpers.schedules import ramp, rounds_in, warm_up_rounds
from noisy_learning.methods.helpers.specs import shares


@dataclass(frozen=True)
class Judged:
    """A batch, and what the model makes of it unmixed."""

    batch: Batch
    doubts: Tensor  # each label's probability of being wrong
    logits: Tensor  # in eval mode


class Bootstrapping(Method):
    class Options(BaseOptions):
        mixup: float = Field(32.0, ge=0, description="Mixup's alpha; 0 is off.")
        warm_up: float = Field(0.35, ge=0, le=1, description="Share of the rounds of plain mixup.")
        eta: float = Field(1.0, ge=0, description="The weight of the class-balance penalty.")

    @abstractmethod
    def corrected_loss(self, model: nn.Module, judged: Judged, moment: Moment) -> Tensor:
        """Return the loss after the warm-up."""

    def prepare(self, model: nn.Module, samples: Samples, state: State, moment: Moment) -> State:
        if self._is_warming_up(moment):
            return state
        losses = mixing.cross_entropies(samples.logits(model, augment=True), samples.labels)
        fit = mixtures.fit_noise_table(losses)
        table = fit or mixtures.trusting_table(losses)
        rate = mixtures.noise_probabilities(losses, table).mean()
        return table | {NOISE_RATE: rate, FALLBACK: torch.tensor(fit is None)}

    def loss(self, model: nn.Module, batch: Batch, state: State, moment: Moment) -> Tensor:
        if self._is_warming_up(moment):
            return mixing.mixup_loss(model, batch.inputs, batch.labels, self.options.mixup, moment)
        with torch.no_grad():
            logits = model.eval()(batch.inputs)
        model.train()
        doubts = mixtures.noise_probabilities(mixing.cross_entropies(logits, batch.labels), state)
        return self.corrected_loss(model, Judged(batch, doubts, logits), moment)

    def summarise(
        self, model: nn.Module, samples: Samples, state: State, moment: Moment
    ) -> tuple[State, Arrays]:
        return state, single_numbers(state)

    def summary_spec(self) -> Mapping[str, ArraySpec]:
        return shares(NOISE_RATE, FALLBACK)

    def targets(self, model: nn.Module, judged: Judged, temperature: float) -> Tensor:
        """Blend each label with the prediction. At `temperature` 0 that is one class."""
        logits, classes = judged.logits, self.setup.classes
        if any(isinstance(layer, _BatchNorm | _DropoutNd) for layer in model.modules()):
            with torch.no_grad():  # without such layers, train mode would repeat the eval pass
                logits = model(judged.batch.inputs)
        if temperature:
            own = (logits / temperature).softmax(1)
        else:
            own = _one_hot(logits.argmax(1), classes)
        return torch.lerp(_one_hot(judged.batch.labels, classes), own, judged.doubts[:, None])

    def balanced_loss(self, logits: Tensor, targets: Tensor) -> Tensor:
        penalty: Tensor = self.options.eta * mixing.imbalance(logits.softmax(1).mean(0))
        return nn.functional.cross_entropy(logits, targets) + penalty

    def evenly_mixed_loss(
        self, model: nn.Module, judged: Judged, temperature: float, moment: Moment
    ) -> Tensor:
        """Mixup over corrected labels, with one share for the whole batch."""
        batch, targets = judged.batch, self.targets(model, judged, temperature)
        share = mixing.draw_share(self.options.mixup, moment)
        partners = mixing.draw_partners(batch.labels)
        logits = model(mixing.blend(batch.inputs, partners, share))
        return self.balanced_loss(logits, mixing.blend(targets, partners, share))

    def _is_warming_up(self, moment: Moment) -> bool:
        return moment.round <= warm_up_rounds(self.options.warm_up, moment)


class HardBootstrapping(Bootstrapping):
    """M-DYR-H: mixup, with doubted labels giving way to the predicted class."""

    def corrected_loss(self, model: nn.Module, judged: Judged, moment: Moment) -> Tensor:
        return self.evenly_mixed_loss(model, judged, 0.0, moment)


class SoftBootstrapping(Bootstrapping):
    """M-DYR-S: mixup, with doubted labels giving way to the predicted probabilities."""

    class Options(Bootstrapping.Options):
        temperature: float = Field(1.0, ge=1e-6, description="Below 1 sharpens the predictions.")

    def corrected_loss(self, model: nn.Module, judged: Judged, moment: Moment) -> Tensor:
        return self.evenly_mixed_loss(model, judged, self.options.temperature, moment)


class DynamicBootstrapping(Bootstrapping):
    """DM-DYR-SH: trusted samples dominate each blend, and corrections go from soft to hard."""

    class Options(Bootstrapping.Options):
        delay: float = Field(
            5 / 300, ge=0, le=1, description="Share of the rounds from warm-up to correction."
        )
        cooled_at: float = Field(
            200 / 300, ge=0, le=1, description="Share of the rounds until the final temperature."
        )
        temperature: float = Field(1.0, ge=1e-6, description="When corrections start.")
        final_temperature: float = Field(0.001, ge=1e-6, description="Near 0 is a hard label.")

    def temperature(self, moment: Moment) -> float | None:
        """None before labels are corrected."""
        options = self.options
        start = warm_up_rounds(options.warm_up, moment) + rounds_in(options.delay, moment)
        if moment.round <= start:
            return None
        cooled = ramp(moment, start, rounds_in(options.cooled_at, moment) - 1)
        return float((1 - cooled) * options.temperature + cooled * options.final_temperature)

    def corrected_loss(self, model: nn.Module, judged: Judged, moment: Moment) -> Tensor:
        labels, trust = judged.batch.labels, 1 - judged.doubts
        partners = mixing.draw_partners(labels)
        own_shares = trust / (trust + trust[partners])
        inputs = mixing.blend(judged.batch.inputs, partners, own_shares.view(-1, 1, 1, 1))
        if temperature := self.temperature(moment):
            targets = mixing.blend(self.targets(model, judged, temperature), partners, 0.5)
            return self.balanced_loss(model(inputs), targets)
        logits = model(inputs)
        theirs, own = (nn.functional.cross_entropy(logits, y) for y in (labels[partners], labels))
        return torch.lerp(theirs, own, mixing.draw_share(self.options.mixup, moment))


def _one_hot(labels: Tensor, classes: int) -> Tensor:
    # torch's own checks the labels' range, which makes the host wait on some devices.
    return (labels[:, None] == torch.arange(classes, device=labels.device)).float()
