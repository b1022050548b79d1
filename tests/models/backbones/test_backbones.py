import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
import transformers
import xxhash

from tests.models.backbones.tiny_models import IMAGES, TINY_CONFIG, build_dinov2, build_resnet, build_vit, save_model
from typica_models.backbones import DEFAULT_BACKBONE, BackboneError, load_backbone
from typica_models.features import FeatureSpace


def normalize_rows(vectors):
    return torch.nn.functional.normalize(vectors).detach().numpy()


@pytest.mark.parametrize("build_model", [build_resnet, build_vit])
def test_an_embedding_does_not_depend_on_its_batch(build_model, tmp_path):
    backbone, copy = (load_backbone(save_model(build_model(), tmp_path / name), "cpu") for name in "ab")
    gray = IMAGES[0, :, :100, :1]
    embeddings = backbone.embed_images([gray, np.zeros((1, 1, 3), np.uint8), gray.repeat(3, 2)])
    assert copy.unit_space == FeatureSpace("backbone-unit", backbone.version, 48, "cosine") != copy.pooled_space
    for vectors, expected in zip(embeddings, copy.embed_batch([gray]), strict=True):
        assert vectors.shape == (3, backbone.dimension)
        np.testing.assert_allclose(np.linalg.norm(vectors[::2], axis=1), 1, atol=1e-5)
        np.testing.assert_allclose(vectors[[0, 2]], expected[[0, 0]], atol=1e-6)
    assert backbone.embed_images([]).unit.shape == (0, 48)


def test_a_model_is_loaded_once_under_any_of_its_names(tmp_path):
    name = save_model(build_resnet(), tmp_path / "model")
    (tmp_path / "link").symlink_to(name)
    with ThreadPoolExecutor(4) as pool:
        backbones = set(pool.map(load_backbone, [name, f"{name}/", str(tmp_path / "link"), name]))
    assert backbones == {load_backbone(name)}
    assert load_backbone(name, stored_version="backbone-1-0") not in backbones


def test_preprocessing_uses_the_models_size_and_normalization(tmp_path):
    model = build_vit(64)
    backbone = load_backbone(save_model(model, tmp_path, image_processor_type="ViTImageProcessor", size=64), "cpu")
    images = IMAGES[:, 10:74, 10:74]
    pixel_values = torch.tensor(images).permute(0, 3, 1, 2) / 127.5 - 1  # the default of ViTImageProcessor
    expected = normalize_rows(model.vit(pixel_values).last_hidden_state[:, 0])
    assert backbone.side == 64
    np.testing.assert_allclose(backbone.embed_images(images).unit, expected, atol=0.01)


def test_preprocessing_uses_the_models_bgr_channel_order(tmp_path):
    model = build_resnet()
    name = save_model(model, tmp_path, image_processor_type="MobileViTImageProcessor", crop_size=224)
    hidden = model(torch.tensor(IMAGES).permute(0, 3, 1, 2).flip(1) / 255).last_hidden_state
    expected = normalize_rows(hidden.mean((2, 3)))
    np.testing.assert_allclose(load_backbone(name, "cpu").embed_images(IMAGES).unit, expected, atol=0.01)


def test_the_version_covers_weights_buffers_and_preprocessing(tmp_path):
    with_other_weights, with_other_buffers = build_resnet(), build_resnet()
    next(with_other_weights.parameters()).data += 0.1
    next(with_other_buffers.buffers()).add_(0.1)
    config = {"image_processor_type": "ViTImageProcessor", "size": 224}
    names = [
        save_model(build_resnet(), tmp_path / "a", **config),
        save_model(with_other_weights, tmp_path / "b", **config),
        save_model(with_other_buffers, tmp_path / "c", **config),
        save_model(build_resnet(), tmp_path / "d", **config, image_mean=[0.4, 0.5, 0.5]),
        save_model(build_resnet(), tmp_path / "e", **config | {"size": 128}),
    ]
    assert len({load_backbone(name, "cpu").version for name in names}) == len(names)


def test_a_legacy_version_keeps_the_legacy_preprocessing(tmp_path):
    model = build_resnet()
    name = save_model(model, tmp_path, image_processor_type="ViTImageProcessor", size=128, image_std=[0.5, 0.5, 0.5])
    parameter_bytes = b"".join(parameter.detach().numpy().tobytes() for parameter in model.parameters())
    stored_version = "backbone-1-" + xxhash.xxh64(parameter_bytes).hexdigest()
    backbone = load_backbone(name, "cpu", stored_version)
    pixel_values = (torch.tensor(IMAGES) / 255 - torch.tensor([0.485, 0.456, 0.406])) / 0.5
    expected = normalize_rows(model(pixel_values.permute(0, 3, 1, 2)).last_hidden_state.mean((2, 3)))
    assert backbone.version == stored_version
    np.testing.assert_allclose(backbone.embed_images(IMAGES).pooled, expected, atol=1e-5)


def test_patch_tokens_come_from_the_requested_layers_and_deeper_ones_do_not_run(tmp_path):
    model = build_dinov2()
    backbone = load_backbone(save_model(model, tmp_path, image_processor_type="BitImageProcessor", do_normalize=False))
    backbone.model.encoder.layer[3].register_forward_hook(lambda *_: pytest.fail("the last layer ran"))
    images = IMAGES[:, :42, :140]
    tokens = backbone.compute_patch_tokens(images, (0.5, 0.75), np.ones((3, 10), bool)).cpu()
    layers = model(torch.tensor(images).permute(0, 3, 1, 2) / 255, output_hidden_states=True).hidden_states
    assert tokens.shape == (3, 30, 2, 48)
    torch.testing.assert_close(tokens, torch.stack(layers[2:4], 2)[:, 1:], atol=0.02, rtol=0)


def test_an_unusable_model_is_refused_with_its_name_and_the_cause(tmp_path):
    build_resnet().config.save_pretrained(tmp_path / "pickled")
    torch.save(build_resnet().state_dict(), tmp_path / "pickled" / "pytorch_model.bin")
    text_model = transformers.BertModel(transformers.BertConfig(**TINY_CONFIG, num_hidden_layers=1, vocab_size=9))
    save_model(text_model, tmp_path / "text")
    save_model(build_vit(64), tmp_path / "mismatched", image_processor_type="ViTImageProcessor", size=96)
    causes = {"pickled": "safetensors", "text": "not an image model", "mismatched": "size", "absent": "does not exist"}
    for name, cause in causes.items():
        with pytest.raises(BackboneError, match=f"{tmp_path / name}.*{cause}"):
            load_backbone(str(tmp_path / name))
    with pytest.raises(BackboneError, match=r"plain is a resnet model.*DINOv2"):
        _ = load_backbone(save_model(build_resnet(), tmp_path / "plain")).patch_side


@pytest.mark.parametrize("stored_version", [None, "backbone-1-0"])
def test_a_model_that_is_random_in_eval_mode_is_refused(stored_version, tmp_path):
    torch.manual_seed(0)
    config = transformers.ViTMAEConfig(**TINY_CONFIG, num_hidden_layers=1, intermediate_size=32)
    with pytest.raises(BackboneError, match=f"{tmp_path} cannot be used: it is random in eval mode"):
        load_backbone(save_model(transformers.ViTMAEModel(config), tmp_path), "cpu", stored_version)


@pytest.mark.parametrize(("name", "revision"), [(DEFAULT_BACKBONE, "ed25f3a31f01"), (f"{DEFAULT_BACKBONE}@v2", "v2")])
def test_the_offline_error_explains_how_to_download_the_model(name, revision, tmp_path):
    program = f"from typica_models.backbones.names import fetch_model_directory; fetch_model_directory({name!r})"
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    stderr = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True).stderr
    assert f"hf download {DEFAULT_BACKBONE} --revision {revision}" in stderr
    assert "TYPICA_INSPECTION_BACKBONE" in stderr
