"""Synthetic environments with a few factors of variation each, and one training function for every learner."""

import numpy as np

from typica_models.learning import AutoLearner, CultLearner

SIZE = (12, 12)
CULT_OPTIONS = {"lambda0": 0.25, "lambda1": 1.4, "max_environments": 10}


def draw_images(pattern, count, seed=0, *, size=SIZE, tint=None):
    rng = np.random.default_rng(seed)
    y, x = np.meshgrid(*(np.linspace(0, 1, side) for side in size), indexing="ij")
    a, b, c = rng.uniform(0.15, 0.85, (3, count, 1, 1))  # the factors of variation
    distance = np.hypot(x - a, y - b)
    intensities = {
        "spots": np.exp(-((distance / (0.15 + c / 5)) ** 2)),
        "holes": 1 - np.exp(-((distance / (0.15 + c / 5)) ** 2)),
        "bars": np.exp(-(((y - a) / (0.05 + b / 8)) ** 2)) * (0.6 + 0.4 * c),
        "posts": np.exp(-(((x - a) / (0.05 + b / 8)) ** 2)) * (0.6 + 0.4 * c),
    }
    return (255 * intensities[pattern][..., None] * (tint or 1)).round().astype(np.uint8)


def train_learner(learner, pixels, environment=0, *, effort=0.3, rehearse_self=False):
    if isinstance(learner, AutoLearner):
        list(learner.learn(environment, pixels, rehearse_self=rehearse_self, effort=effort))
    elif isinstance(learner, CultLearner):
        learner.observe(np.concatenate([pixels] * -(-4096 // len(pixels))), **CULT_OPTIONS)
    else:
        learner.epochs = 1
        list(learner.learn(pixels, [str(environment)] * len(pixels)))
    return learner


def compute_relative_error(learner, pixels):
    """Return the reconstructions' mean squared error, divided by that of the mean image."""
    expected = pixels / 255
    return float(np.square(learner.reconstruct_images(pixels) - expected).mean() / expected.var(0).mean())
