"""Flower's FedAdam: the server takes an Adam step along the clients' mean update.

From "Adaptive Federated Optimization".
"""

from flwr.serverapp import strategy as flower
from pydantic import Field

from fed_protocol.operations import Train
from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import PARAMETERS, Arrays, under_prefix, weighted_mean, with_prefix
from strategies.flower.stock import Models, StockStrategy

FIRST_MOMENT, SECOND_MOMENT = "fedadam-first", "fedadam-second"


class FedAdam(StockStrategy):
    class Options(BaseOptions):
        eta: float = Field(0.1, gt=0)
        beta_1: float = Field(0.9, ge=0, lt=1)
        beta_2: float = Field(0.99, ge=0, lt=1)
        tau: float = Field(1e-3, ge=1e-30)  # it must stay above zero in float32

    description = "the server takes Adam steps at the rate {options.eta:g}."
    operations = (Train(summed=True),)

    def combine(self, start: Arrays, models: Models) -> Arrays:
        adam = flower.FedAdam(**self.options.model_dump(by_alias=False))
        # Flower has no call that saves or restores these three attributes.
        adam.current_arrays = {PARAMETERS: start[PARAMETERS]}
        adam.m_t = under_prefix(FIRST_MOMENT, self.carried)
        adam.v_t = under_prefix(SECOND_MOMENT, self.carried)
        trained = {client: {PARAMETERS: model[PARAMETERS]} for client, model in models.items()}
        stepped, _ = self.ask(adam, trained)
        self.carried |= with_prefix(FIRST_MOMENT, adam.m_t) | with_prefix(SECOND_MOMENT, adam.v_t)
        # An Adam step could take a running variance below zero, so buffers are only averaged.
        untrained = ({k: a for k, a in each.items() if k != PARAMETERS} for each in models.values())
        return stepped | weighted_mean(untrained, [client.size for client in models])
