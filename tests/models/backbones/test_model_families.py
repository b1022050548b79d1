"""DINOv3 and SigLIP checkpoints, in the layout in which they are published."""

import numpy as np
import pytest
import torch
import transformers

from tests.models.backbones.tiny_models import IMAGES, TINY_CONFIG, save_model
from typica_models.backbones import BackboneError, load_backbone

LAYERS = {**TINY_CONFIG, "num_hidden_layers": 1, "intermediate_size": 32}
PIXELS = IMAGES[:, 10:74, 10:74]
MEAN, STD = [0.43, 0.41, 0.30], [0.21, 0.16, 0.14]
DINOV3_PROCESSOR = {
    "image_processor_type": "DINOv3ViTImageProcessorFast",
    "size": {"height": 64, "width": 64},
    "image_mean": MEAN,
    "image_std": STD,
    "rescale_factor": 1 / 255,
    "resample": 2,
    "default_to_square": True,
    **dict.fromkeys(("do_normalize", "do_rescale", "do_resize"), True),
    **dict.fromkeys(("crop_size", "device", "disable_grouping", "do_center_crop", "do_convert_rgb", "return_tensors")),
}


def standardize_pixels(mean, std):
    return ((torch.tensor(PIXELS) / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)


def assert_unit_embeddings(backbone, expected):
    expected = torch.nn.functional.normalize(expected).detach().numpy()
    np.testing.assert_allclose(backbone.embed_images(PIXELS).unit, expected, atol=0.01)


def test_dinov3_vit_gives_its_class_token(tmp_path):
    torch.manual_seed(0)
    model = transformers.DINOv3ViTModel(transformers.DINOv3ViTConfig(**LAYERS, num_register_tokens=4)).eval()
    backbone = load_backbone(save_model(model, tmp_path, **DINOV3_PROCESSOR), "cpu")
    assert backbone.size == (64, 64)
    assert_unit_embeddings(backbone, model(standardize_pixels(MEAN, STD)).pooler_output)
    with pytest.raises(BackboneError, match="inspection needs"):
        _ = backbone.patch_side


def test_dinov3_convnext_gives_its_mean_token(tmp_path):
    torch.manual_seed(0)
    config = transformers.DINOv3ConvNextConfig(hidden_sizes=[8, 8, 16, 48], depths=[1, 1, 1, 1])
    model = transformers.DINOv3ConvNextModel(config).eval()
    backbone = load_backbone(save_model(model, tmp_path, **DINOV3_PROCESSOR), "cpu")
    assert_unit_embeddings(backbone, model(standardize_pixels(MEAN, STD)).last_hidden_state.mean(1))


def test_siglip_loads_its_vision_tower_with_or_without_its_text_tower(tmp_path):
    torch.manual_seed(0)
    text_config = {**LAYERS, "vocab_size": 9, "bos_token_id": 0, "eos_token_id": 2}
    config = transformers.SiglipConfig(text_config=text_config, vision_config={**LAYERS, "image_size": 64})
    model = transformers.SiglipModel(config).eval()
    processor = {"image_processor_type": "SiglipImageProcessor", "processor_class": "SiglipProcessor"}
    full, vision_only = (
        load_backbone(save_model(module, tmp_path / name, **processor, size={"height": 64, "width": 64}), "cpu")
        for name, module in (("full", model), ("vision", model.vision_model))
    )
    assert full.version == vision_only.version
    assert_unit_embeddings(full, model.vision_model(standardize_pixels(0.5, 0.5)).last_hidden_state.mean(1))
