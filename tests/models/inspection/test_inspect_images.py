"""From images to results, through a tiny untrained backbone."""

import threading
from functools import partial

import numpy as np
import pytest
import torch

from tests.models.backbones.tiny_models import build_dinov2, save_model
from tests.models.inspection.synthetic import train_bank
from typica_models.backbones import load_backbone
from typica_models.inspection import get_patch_space, inspect_images, map_patch_features, score_patches

RNG = np.random.default_rng(0)
SQUARE_IMAGES = list(RNG.integers(0, 256, (16, 56, 56, 3), np.uint8))
MIXED_IMAGES = [*SQUARE_IMAGES[12:], RNG.integers(0, 256, (42, 70, 1), np.uint8), SQUARE_IMAGES[12]]
IGNORE = (((0.0, 0.0), (0.1, 0.0), (0.1, 0.1)),)


@pytest.fixture(scope="module")
def backbone(tmp_path_factory):
    return load_backbone(save_model(build_dinov2(), tmp_path_factory.mktemp("dinov2")), "cpu")


@pytest.fixture(scope="module")
def banks(backbone):
    images = map_patch_features(backbone, SQUARE_IMAGES[:12], (), lambda features: features.vectors)
    assert images[0].shape == (16, get_patch_space(backbone).dimension)
    return {5: train_bank(images)}


def test_inspection_runs_in_the_calling_thread_and_matches_the_pool(backbone, banks):
    score = partial(score_patches, memory_banks=banks, false_alarm_rate=0.01)
    expected, threads = map_patch_features(backbone, MIXED_IMAGES, IGNORE, score), set()
    with backbone.model.embeddings.register_forward_hook(lambda *_: threads.add(threading.current_thread())):
        results = inspect_images(backbone, MIXED_IMAGES, banks, 0.01, IGNORE)
    assert threads == {threading.current_thread()}
    assert [result.patch_scores.shape for result in results] == [(4, 4)] * 4 + [(3, 5), (4, 4)]
    assert {(result.environment, float(result.patch_scores[0, 0])) for result in results} == {(5, 0)}
    assert [result.score for result in results] == pytest.approx([result.score for result in expected], rel=0.1)


def test_a_batch_takes_one_transfer_to_the_cpu(backbone, banks, monkeypatch):
    monkeypatch.setattr(backbone, "get_batch_size", lambda size: 8)  # as on a GPU
    transfer_shapes = []
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: transfer_shapes.append(tensor.shape) or tensor)
    assert len(inspect_images(backbone, SQUARE_IMAGES[:11], banks, 0.01)) == 11
    assert transfer_shapes == [(8, 16), (3, 16)]


def test_an_image_whose_patches_are_all_ignored_has_no_regions(backbone, banks):
    whole_image = (((0.0, 0.0), (1.0, 0.0), (1.0, 1.0), (0.0, 1.0)),)
    (result,) = inspect_images(backbone, SQUARE_IMAGES[:1], banks | {6: banks[5]}, 0.01, whole_image)
    assert (result.regions, result.patch_scores.any()) == ([], False)
