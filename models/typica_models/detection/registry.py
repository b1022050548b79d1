"""The models of all known environments, and the assignment of images to them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from math import log
from typing import Final

import numpy as np
from msgspec import Struct

from typica_models.detection.affinity import AffinityScorer
from typica_models.detection.config import TRACKER
from typica_models.detection.layout import Doubles, Floats, QuantizedRows
from typica_models.detection.model import EnvironmentModel, ModelUpdate
from typica_models.detection.options import TrackerOptions
from typica_models.detection.steps import StepWindow
from typica_models.verdict import Predictions

_MIN_LOG_ODDS: Final = -60  # keeps `exp` clear of float32's subnormal numbers


def convert_surprise_to_score[Surprise: (float, Doubles)](surprise: Surprise, false_alarm_rate: float) -> Surprise:
    """Returns the anomaly score, whose alarm threshold is 1. The square root makes it grow like a distance."""
    score: Surprise = (surprise / -log(false_alarm_rate)) ** 0.5
    return score


class Sample(Struct, frozen=True):
    """Rows that are stored for an environment's next fit."""

    environment: int
    rows: QuantizedRows


@dataclass(frozen=True)
class EnvironmentRegistry:
    models: Mapping[int, EnvironmentModel] = field(default_factory=dict)  # by environment, ascending
    samples: Mapping[int, Sample] = field(default_factory=dict)  # by serial number

    def get_samples(self, environment: int) -> list[QuantizedRows]:
        return [sample.rows for sample in self.samples.values() if sample.environment == environment]

    def apply_update(self, environment: int, update: ModelUpdate) -> EnvironmentRegistry:
        """Returns `self` if `update` changes nothing, which keeps its caches."""
        models, samples = self.models, self.samples
        if update.model is not models.get(environment):
            models = dict(sorted({**models, environment: update.model}.items()))
        if update.drops_samples:
            samples = {serial: sample for serial, sample in samples.items() if sample.environment != environment}
        if update.new_sample is not None:
            samples = {**samples, max(self.samples, default=0) + 1: Sample(environment, update.new_sample.copy())}
        return self if models is self.models and samples is self.samples else EnvironmentRegistry(models, samples)

    def restrict_to_expected(self, options: TrackerOptions) -> EnvironmentRegistry:
        """Returns only the environments of `options.expect`, if it is set and any of them has a model."""
        expected = options.expect is not None and options.select_expected(self.models)
        return self.select_environments(expected) if expected else self

    def select_environments(self, environments: Iterable[int]) -> EnvironmentRegistry:
        """Returns those of `environments` that have a model, without samples."""
        return EnvironmentRegistry({index: self.models[index] for index in environments if index in self.models})

    @cached_property
    def query_field_count(self) -> int:
        return max(model.query_field_count for model in self.models.values())

    @cached_property
    def _affinity(self) -> AffinityScorer:
        return AffinityScorer(self.models.values())

    def rank_environments(self, window: StepWindow) -> list[int]:
        """Returns up to `candidate_count` environments, in descending order of affinity with `window`."""
        environments = list(self.models)
        if len(environments) == 1:
            return environments
        order = np.argsort(-self._affinity.compute_log_odds(window).sum(0), kind="stable")
        return [environments[column] for column in order[: TRACKER.candidate_count]]

    def _assign_images(self, window: StepWindow, aliases: Mapping[int, int]) -> tuple[list[int], Floats]:
        """Returns each image's likeliest environment, and the total probability of it and those merged with it."""
        environments, image_count = list(self.models) or [0], len(window.rows)
        if len(environments) == 1:
            return environments * image_count, np.array([1.0] * image_count, np.float32)
        log_odds = self._affinity.compute_log_odds(window)
        merged_odds = odds = np.exp(np.maximum(log_odds - log_odds.max(1, keepdims=True), _MIN_LOG_ODDS))
        total_odds = odds.sum(1)
        if aliases:
            targets = np.array([aliases.get(index, index) for index in environments])
            merged_odds = odds @ (targets[:, None] == targets).astype(np.float32)
            odds = odds * (targets[merged_odds.argmax(1), None] == targets)
        return [environments[column] for column in odds.argmax(1).tolist()], merged_odds.max(1) / total_odds

    def predict_images(self, window: StepWindow, options: TrackerOptions) -> Predictions:
        assignments, probabilities = self._assign_images(window, options.aliases)
        if len(assigned := set(assignments)) == 1 and self.models:
            surprises, percentiles = self.models[assignments[0]].score_images(window)
        else:
            surprises, percentiles = np.zeros(len(assignments)), np.full(len(assignments), 0.5)
            for environment in assigned & self.models.keys():
                indices = np.flatnonzero(np.equal(assignments, environment))
                images = window.select_images(indices.tolist())
                surprises[indices], percentiles[indices] = self.models[environment].score_images(images)
        environments = np.array([options.aliases.get(index, index) for index in assignments], np.int64)
        scores = convert_surprise_to_score(surprises, options.false_alarm_rate).astype(np.float32)
        return Predictions(environments, probabilities, scores, percentiles.astype(np.float32))

    def find_return(self, current_environment: int, pending: StepWindow) -> tuple[int, StepWindow] | None:
        """Returns another environment that a suffix of `pending` matches, and that suffix."""
        if len(self.models) == 1:
            return None
        current = self.models[current_environment]
        candidates, latest = current.select_return_candidates(pending, current_environment, self.rank_environments)
        for environment in candidates:
            if suffix := self.models[environment].match_window(pending, latest, current):
                return environment, suffix
        return None

    def is_rejected_by_others(self, current_environment: int, window: StepWindow) -> bool:
        """Whether the other environments that resemble `window` all reject it."""
        candidates = self.rank_environments(window[-TRACKER.max_match_steps :])
        return all(self.models[index].rejects_window(window) for index in candidates if index != current_environment)
