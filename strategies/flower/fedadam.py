"""Flower's FedAdam: the server takes an Adam step along the clients' mean update.

From "Adaptive Federated Optimization".
"""

import numpy as np
from flwr.serverapp import strategy as flower
from pydantic import Field

from fedsift_base.options import Options as BaseOptions
from noisy_learning.arrays import (
    PARAMETERS,
    Arrays,
    add_weighted,
    mean_of,
    under_prefix,
    with_prefix,
)
from strategies.flower.stock import Models, StockStrategy

FIRST_MOMENT, SECOND_MOMENT = "fedadam-first", "fedadam-second"


class FedAdam(StockStrategy):
    class Options(BaseOptions):
        eta: float = Field(0.1, gt=0)
        beta_1: float = Field(0.9, ge=0, lt=1)
        beta_2: float = Field(0.99, ge=0, lt=1)
        tau: float = Field(1e-3, ge=1e-30)  # it must stay above zero in float32

    description = "the server takes Adam steps at the rate {options.eta:g}."

    def combine(self, start: Arrays, models: Models) -> Arrays:
        adam = flower.FedAdam(**self.options.model_dump(by_alias=False))
        # Flower has no call that saves or restores these three attributes.
        adam.current_arrays = {PARAMETERS: start[PARAMETERS]}
        adam.m_t = under_prefix(FIRST_MOMENT, self.carried)
        adam.v_t = under_prefix(SECOND_MOMENT, self.carried)
        trained = {client: {PARAMETERS: model[PARAMETERS]} for client, model in models.items()}
        stepped, _ = self.ask(adam, trained)
        self.carried |= with_prefix(FIRST_MOMENT, adam.m_t) | with_prefix(SECOND_MOMENT, adam.v_t)
        return stepped | _mean_of_untrained(models)


def _mean_of_untrained(models: Models) -> Arrays:
    # An Adam step could take a running variance below zero, so buffers are only averaged.
    total: Arrays = {}
    for client, model in models.items():
        untrained = {name: array for name, array in model.items() if name != PARAMETERS}
        add_weighted(total, untrained, np.float64(client.size))
    return mean_of(total, sum(client.size for client in models))
