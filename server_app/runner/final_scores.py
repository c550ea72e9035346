"""All scores of the final model: exact where the samples are at hand, else from summed counts."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from fed_protocol import messages as m
from fed_protocol.run_format import HOLDOUT, TEST, TRAINING, ClientScores
from fed_protocol.score_operations import ScoreCounts
from noisy_data.schema.task import Ints
from noisy_data.storage.scene import Scene
from noisy_learning.arrays import Arrays
from noisy_learning.data.samples import Samples
from noisy_learning.metrics import histograms
from noisy_learning.metrics.counts import Doubles, exact_scores, probabilities_of, scores_from
from noisy_learning.metrics.scores import Scores, mean_scores
from server_app.runner.calibrating import Total
from server_app.runner.preflight import Plan
from server_app.runner.scoring import Scorer

MOST_TRAINING_SAMPLES = 2000  # of a client, where they are not what the run is scored on


class Predictor(NamedTuple):
    weights: Arrays
    temperature: float


class FinalScores:
    def __init__(self, plan: Plan, scorer: Scorer, clients: Sequence[m.Client]) -> None:
        self._plan, self._scorer, self._clients = plan, scorer, clients
        self._classes = plan.job.task.classes

    def of(
        self, shared: Predictor, own: Mapping[str, Predictor], total: Total
    ) -> tuple[Scores | None, dict[str, ClientScores]]:
        """The run's scores, unless no client sent any, and each client's that are known here."""
        test, tested = self._scorer.test, self._on_own_tests(lambda name: own.get(name, shared))
        if test is not None and own:
            each = {name: self._scored(TEST, *self._predicted(own[name], test)) for name in own}
            return mean_scores(list(each.values())), each | tested
        per_client, pooled = (tested, []) if tested else self._at_hand(lambda n: own.get(n, shared))
        if test is not None:
            pooled = [self._predicted(shared, test)]
        if not pooled:
            return self._from_counts(shared, total), per_client
        probabilities, labels = map(np.concatenate, zip(*pooled, strict=True))
        return exact_scores(probabilities, labels, self._classes), per_client

    def _on_own_tests(self, predictor_of: Callable[[str], Predictor]) -> dict[str, ClientScores]:
        scene, scores = self._plan.federation.scene, {}
        # A client's test shard mirrors its classes, so scores on it would tell those.
        if isinstance(scene, Scene) and scene.client_tests and not self._plan.job.settings.epsilon:
            for shard, test in zip(scene.clients, scene.client_tests, strict=True):
                name, samples = shard.manifest.name, self._scorer.samples_of(test)
                scores[name] = self._scored(TEST, *self._predicted(predictor_of(name), samples))
        return scores

    def _at_hand(
        self, predictor_of: Callable[[str], Predictor]
    ) -> tuple[dict[str, ClientScores], list[tuple[Doubles, Ints]]]:
        """Each client's scores, and those of their predictions that the run is scored on."""
        per_client, pooled, evaluated_on = {}, [], self._scorer.evaluated_on
        shards = {shard.manifest.name: shard for shard in self._plan.federation.shards}
        if self._plan.job.settings.epsilon:  # an exact score is not in the budget
            shards = {}
        for client in (each for each in self._clients if each.name in shards):
            held = shards[client.name].holdout() if client.facts.holdout else None
            samples = self._scorer.samples_of(held or shards[client.name])
            most = None if held or evaluated_on == TRAINING else MOST_TRAINING_SAMPLES
            predictions = self._predicted(predictor_of(client.name), samples, most)
            per_client[client.name] = self._scored(HOLDOUT if held else TRAINING, *predictions)
            if per_client[client.name].evaluated_on == evaluated_on:
                pooled.append(predictions)
        return per_client, pooled

    def _from_counts(self, predictor: Predictor, total: Total) -> Scores | None:
        holders = [client for client in self._clients if self._scorer.scored(client)]
        edges, scores = np.tile(histograms.even_edges(), (len(self._classes), 1)), None
        for _ in range(histograms.MOST_PASSES):
            request = ScoreCounts.Request(
                predictor.weights, {"edges": edges}, predictor.temperature
            )
            if not (counts := total(ScoreCounts(), request, holders)):
                break
            scores = scores_from(counts, histograms.aurocs(counts["histograms"]), self._classes)
            if histograms.worst_error(counts["histograms"]) <= histograms.TOLERANCE:
                break
            edges = histograms.redrawn(counts["histograms"], edges)
        return scores

    def _predicted(
        self, predictor: Predictor, samples: Samples, most: int | None = None
    ) -> tuple[Doubles, Ints]:
        network = self._plan.network
        network.load(predictor.weights)
        logits, labels = samples.predictions(network.module, self._scorer.workers, most)
        return probabilities_of(logits, predictor.temperature), labels

    def _scored(self, evaluated_on: str, probabilities: Doubles, labels: Ints) -> ClientScores:
        return ClientScores.of(exact_scores(probabilities, labels, self._classes), evaluated_on)
