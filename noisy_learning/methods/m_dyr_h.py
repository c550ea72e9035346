"""M-DYR-H: mixup, with doubted labels giving way to the predicted class."""

from torch import Tensor, nn

from noisy_learning.methods.base import Moment
from noisy_learning.methods.helpers.bootstrapping import Bootstrapping, Judged


class HardBootstrapping(Bootstrapping):
    def corrected_loss(self, model: nn.Module, judged: Judged, moment: Moment) -> Tensor:
        return self.evenly_mixed_loss(model, judged, 0.0, moment)
