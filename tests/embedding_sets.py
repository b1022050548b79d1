"""Synthetic outputs of a monitored model: embeddings in one cluster for each class, and their probabilities."""

import io

import numpy as np

CLASS_COUNT = 6


def get_class_centres(dimension=32):
    return np.random.default_rng(0).standard_normal((CLASS_COUNT, dimension))


def draw_embeddings(classes, count, seed=0, dimension=32, spread=0.5):
    """Returns the embeddings and their labels."""
    rng = np.random.default_rng([seed, count, *classes])
    labels = rng.choice(classes, count)
    return (get_class_centres(dimension)[labels] + rng.normal(0, spread, (count, dimension))).astype("f4"), labels


def predict_probabilities(embeddings):
    logits = -np.square(embeddings[:, None] - get_class_centres(embeddings.shape[1])).sum(2) / 4
    odds = np.exp(logits - logits.max(1, keepdims=True))
    return (odds / odds.sum(1, keepdims=True)).astype("f4")


def encode_npz(**arrays):
    """Returns the arguments of an httpx request."""
    np.savez(file := io.BytesIO(), **arrays)
    return {"content": file.getvalue(), "headers": {"Content-Type": "application/x-npz"}}


def draw_textures(count, seed=0):
    """Returns unrelated 32×32 images, as a population has."""
    blocks = np.random.default_rng([seed, count]).integers(0, 256, (count, 8, 8, 3), np.uint8)
    return blocks.repeat(4, 1).repeat(4, 2)
