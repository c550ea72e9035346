"""M-DYR-S: mixup, with doubted labels giving way to the predicted probabilities."""

from pydantic import Field
from torch import Tensor, nn

from noisy_learning.methods.base import Moment
from noisy_learning.methods.helpers.bootstrapping import Bootstrapping, Judged


class SoftBootstrapping(Bootstrapping):
    class Options(Bootstrapping.Options):
        temperature: float = Field(1.0, ge=1e-6, description="Below 1 sharpens the predictions.")

    def corrected_loss(self, model: nn.Module, judged: Judged, moment: Moment) -> Tensor:
        return self.evenly_mixed_loss(model, judged, self.options.temperature, moment)
