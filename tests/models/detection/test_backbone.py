"""The backbone descriptor, with a small untrained model in a local directory, so that nothing is downloaded."""

import numpy as np
import pytest
import torch
import transformers

from tests.models.detection.streams import Stream, draw_background, draw_shapes, render_frames
from typica_models.detection import load_descriptor
from typica_models.detection.layout import FEATURES


@pytest.fixture(scope="module")
def descriptor(tmp_path_factory):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 48], depths=[1, 1], layer_type="basic")
    model_directory = tmp_path_factory.mktemp("resnet")
    transformers.ResNetForImageClassification(config).save_pretrained(model_directory)
    return load_descriptor(str(model_directory))


def test_rows_end_with_unit_vectors_and_grey_equals_its_rgb(descriptor, rng):
    grey = draw_shapes("discs", 1, rng)[0, :, :20, :1]
    feature_batch = descriptor.describe_images([grey, np.zeros((1, 1, 3), np.uint8), grey.repeat(3, 2)])
    assert feature_batch.features.shape == feature_batch.rows[:, FEATURES].shape == (3, 48)
    assert np.isfinite(feature_batch.rows).all()
    np.testing.assert_allclose(np.linalg.norm(feature_batch.rows[::2, FEATURES], axis=1), 1, atol=1e-3)
    np.testing.assert_allclose(feature_batch.rows[0], feature_batch.rows[2], atol=1e-4)


def test_content_between_known_clusters_is_novel(descriptor, rng):
    stream = Stream(descriptor)
    pool, centres = stream.describe_images(draw_shapes("discs", 240, rng)), rng.normal(size=(2, 48))
    vectors = np.concatenate([centres[np.arange(220) % 2], centres.mean(0)[None].repeat(20, 0)])
    vectors += rng.normal(0, 0.2, vectors.shape)
    pool.rows[:, FEATURES] = vectors / np.linalg.norm(vectors, axis=1, keepdims=True)
    stream.enrol_images(pool[:200], 0)
    scores = stream.judge_images(pool[200:]).predictions.score
    assert scores[:20].max() < 1 < scores[20:].min()


def test_a_backbone_opens_and_recognises_environments(descriptor, rng):
    stream = Stream(descriptor)
    stream.send_images(draw_shapes("discs", 256, rng))
    stream.send_images(draw_shapes("lines", 160, rng), draw_shapes("discs", 48, rng))
    assert stream.transitions == [("opened", 1), ("returned", 0)]


def test_a_change_of_features_alone_opens_a_camera_environment(descriptor, rng):
    stream = Stream(descriptor, frame_rate=1)
    frames = stream.describe_images(render_frames(draw_background(0), 60, rng))
    stream.send_images(frames)
    frames.rows[:, FEATURES] *= -1
    stream.send_images(frames)
    assert (stream.transitions, stream.reasons) == ([("opened", 1)], ["content"])
