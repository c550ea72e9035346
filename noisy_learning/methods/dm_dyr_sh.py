"""DM-DYR-SH: trusted samples dominate each blend, and corrections go from soft to hard."""

import torch
from pydantic import Field
from torch import Tensor, nn

from noisy_learning.methods.base import Moment
from noisy_learning.methods.helpers.bootstrapping import Bootstrapping, Judged
from noisy_learning.methods.helpers.mixing import blend, draw_partners, draw_share
from noisy_learning.methods.helpers.schedules import ramp, rounds_in, warm_up_rounds


class DynamicBootstrapping(Bootstrapping):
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
        partners = draw_partners(labels)
        shares = trust / (trust + trust[partners])
        inputs = blend(judged.batch.inputs, partners, shares.view(-1, 1, 1, 1))
        if temperature := self.temperature(moment):
            targets = blend(self.targets(model, judged, temperature), partners, 0.5)
            return self.balanced_loss(model(inputs), targets)
        logits = model(inputs)
        theirs, own = (nn.functional.cross_entropy(logits, y) for y in (labels[partners], labels))
        return torch.lerp(theirs, own, draw_share(self.options.mixup, moment))
