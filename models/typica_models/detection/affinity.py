"""Log odds of single images under several environments, of any mix of kinds."""

from collections.abc import Iterable

import numpy as np

from typica_models.detection.config import TRACKER
from typica_models.detection.layout import Floats
from typica_models.detection.model import EnvironmentModel
from typica_models.detection.steps import Step, StepWindow, cache_per_window


class AffinityScorer:
    def __init__(self, models: Iterable[EnvironmentModel]) -> None:
        groups: dict[type[EnvironmentModel], dict[int, EnvironmentModel]] = {}
        for column, model in enumerate(models):
            groups.setdefault(type(model), {})[column] = model
        self._column_count = sum(map(len, groups.values()))
        self._functions = [
            (np.array(list(group)), model_class.build_affinity_function(list(group.values())))
            for model_class, group in groups.items()
        ]

    @cache_per_window
    def compute_log_odds(self, window: StepWindow) -> Floats:
        """Returns (images, environments), up to a constant per image."""
        log_odds = np.empty((len(window.rows), self._column_count), np.float32)
        for columns, compute_affinity in self._functions:
            log_odds[:, columns] = compute_affinity(window)
        return log_odds


def trim_to_change_point(before: EnvironmentModel, after: EnvironmentModel, window: StepWindow) -> Step:
    """Returns the images of `window` from the likeliest change point between `before` and `after`."""
    log_odds, limit = AffinityScorer((before, after)).compute_log_odds(window), TRACKER.change_point_log_odds_limit
    log_ratios = np.clip(log_odds[:, 1] - log_odds[:, 0], -limit, limit)
    return Step.concatenate(window.steps)[int(np.argmax(log_ratios[::-1].cumsum()[::-1])) :]
