"""Methods that make a fault's effect visible."""

import time

import numpy as np
import torch
from torch import nn

import fedsift


class Counting(fedsift.Method):
    """Reports how many rounds its state has seen, and is slow enough to be caught mid-round."""

    def loss(self, model, batch, state, moment):
        time.sleep(0.05)
        weight = 1 + state.get("visits", 0) / 100
        return weight * nn.functional.cross_entropy(model(batch.inputs), batch.labels)

    def summarise(self, model, samples, state, moment):
        visits = state.get("visits", torch.zeros(())) + 1
        return {"visits": visits}, {"visits": np.array(float(visits))}


class Indiscreet(fedsift.Method):
    def loss(self, model, batch, state, moment):
        raise ValueError(f"patient-0042.png has the label {batch.labels[0]}")
