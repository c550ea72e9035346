"""Models and methods as a user would write them, named in tests by import path."""

import math
import os

import numpy as np
import torch
from torch import nn

import fedsift


def dropout_and_norm(shape, classes):
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(math.prod(shape), 32),
        nn.BatchNorm1d(32),
        nn.ReLU(),
        nn.Dropout(0.3),
        nn.Linear(32, classes),
    )


def wrong_width(shape, classes):
    return nn.Sequential(nn.Flatten(), nn.Linear(math.prod(shape), classes + 1))


class Remembering(fedsift.Method):
    """Every hook leaves a mark on the weights, so a lost state or a lost draw shows."""

    def prepare(self, model, samples, state, moment):
        return {"scale": state.get("scale", torch.ones(())) + 0.1 * moment.rng.random()}

    def loss(self, model, batch, state, moment):
        scale = state["scale"] * float(moment.advice.get("scale", 1)) * (1 - moment.t / 2)
        return scale * nn.functional.cross_entropy(model(batch.inputs), batch.labels)

    def summarise(self, model, samples, state, moment):
        return {"scale": state["scale"] * 0.9}, {"noise_rate": np.array(len(samples) / 1000)}

    def advise(self, summaries, sizes, memory, progress):
        return {"scale": np.array(memory.get("scale", 1.0) * (1 - len(summaries) / 100))}

    def advice(self, client, memory):
        return memory


class WithDefaults(Remembering):
    def defaults(self):
        return {"lr": 0.25, "lr-schedule": "cosine"}


class Raising(fedsift.Method):
    def loss(self, model, batch, state, moment):
        raise ZeroDivisionError("the cause of the failure")


class Crashing(fedsift.Method):
    def loss(self, model, batch, state, moment):
        os._exit(9)


class ClearingGradients(fedsift.Method):
    def loss(self, model, batch, state, moment):
        model.zero_grad()
        return nn.functional.cross_entropy(model(batch.inputs), batch.labels)


class TellingTheRate(ClearingGradients):
    def summarise(self, model, samples, state, moment):
        return state, {"lr": np.array(moment.lr)}


class Verbose(ClearingGradients):
    def summarise(self, model, samples, state, moment):
        return state, {"prototypes": np.ones(2_400_000, np.float32)}

    def advise(self, summaries, sizes, memory, progress):
        return {"heard": np.array(sum(each["prototypes"].size for each in summaries.values()))}


class DeclaredVerbose(Verbose):
    def summary_spec(self):
        return {"prototypes": fedsift.ArraySpec((2_400_000,))}


def frozen_body(shape, classes):
    body = nn.Linear(math.prod(shape), 256).requires_grad_(False)
    return nn.Sequential(nn.Flatten(), body, nn.ReLU(), nn.Linear(256, classes))


def counting_body(shape, classes):
    """Its frozen bias moves in every training pass, as a codebook does."""
    model = frozen_body(shape, classes)

    def drift(layer, inputs):
        layer.bias.data += 0.01 * layer.training

    model[1].register_forward_pre_hook(drift)
    return model


def pretrained_norm(shape, classes):
    model = dropout_and_norm(shape, classes)
    model[2].running_var.fill_(3)
    return model
