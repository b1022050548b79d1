"""Backbones and memory banks on a GPU, against the CPU."""

import numpy as np
import pytest
import torch

from tests.models.backbones.tiny_models import IMAGES, build_dinov2, build_resnet, build_vit, save_model
from tests.models.inspection.synthetic import add_defect, compute_scores, make_images, train_bank
from typica_models.backbones import load_backbone
from typica_models.inspection import MemoryBank, inspect_images, map_patch_features
from typica_models.neighbors.index import NearestNeighborIndex


def move_images(images, device):
    return [image.to(device) for image in images]


@pytest.mark.parametrize("build_model", [build_resnet, build_vit])
def test_a_backbone_has_the_same_version_and_embeddings_on_both_devices(build_model, tmp_path):
    name = save_model(build_model(), tmp_path)
    cpu, gpu = (load_backbone(name, device) for device in ("cpu", "cuda"))
    images = np.concatenate([IMAGES] * 15)  # more than one forward pass
    assert (gpu.device, gpu.version) == ("cuda", cpu.version)
    np.testing.assert_allclose(gpu.embed_images(images), cpu.embed_images(images), atol=0.01)


@pytest.mark.parametrize(("source_device", "target_device"), [("cuda", "cuda"), ("cuda", "cpu"), ("cpu", "cuda")])
@pytest.mark.parametrize("image_count", [12, 64])
def test_a_memory_bank_moves_between_devices(source_device, target_device, image_count):
    blob = train_bank(move_images(make_images(image_count), source_device)).to_bytes()
    bank = MemoryBank.from_bytes(blob, target_device)
    normal = move_images(make_images(200, 1), target_device)
    defective = move_images([add_defect(make_images(1, 2)[0])], target_device)
    assert np.mean(compute_scores(bank, normal) >= 1) <= 0.03
    assert compute_scores(bank, defective) >= 1
    assert compute_scores(train_bank(normal[:8] + defective, bank, approved_count=1), defective) < 1


def test_a_batch_scores_like_its_single_images(tmp_path):
    backbone = load_backbone(save_model(build_dinov2(), tmp_path), "cuda")
    images = list(np.random.default_rng(0).integers(0, 256, (40, 112, 112, 3), np.uint8))
    banks = {0: train_bank(map_patch_features(backbone, images[:16], (), lambda features: features.vectors))}
    expected = [inspect_images(backbone, [image], banks, 0.01)[0].score for image in images[16:]]
    scores = [result.score for result in inspect_images(backbone, images[16:], banks, 0.01)]
    np.testing.assert_allclose(scores, expected, atol=0.05)


@pytest.mark.parametrize(("reference_count", "query_count"), [(50, 50), (6000, 1), (6000, 400), (8, 4096)])
def test_small_distances_are_accurate_with_any_matmul_kernel(reference_count, query_count):
    generator = torch.Generator().manual_seed(0)
    references = (3 * torch.randn(reference_count, 252, generator=generator)).bfloat16()
    noise = 0.2 * torch.randn(query_count, 252, generator=generator)
    queries = (references[torch.arange(query_count) % reference_count] + noise).bfloat16()
    expected = torch.cdist(queries.double(), references.double()).amin(1).square()
    distances = NearestNeighborIndex(references.cuda()).find_nearest_distances(queries.cuda())
    np.testing.assert_allclose(distances.cpu(), expected, rtol=0.02)
