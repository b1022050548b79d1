"""Tiny untrained models, saved to a directory so that nothing is downloaded."""

import json

import numpy as np
import torch
import transformers

IMAGES = np.random.default_rng(0).integers(0, 256, (3, 8, 8, 3), np.uint8).repeat(28, 1).repeat(28, 2)
TINY_CONFIG = {"hidden_size": 48, "num_attention_heads": 2}


def build_resnet():
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[16, 48], depths=[1, 1], layer_type="basic")
    return transformers.ResNetModel(config).eval()


def build_vit(side=224):
    torch.manual_seed(0)
    config = transformers.ViTConfig(**TINY_CONFIG, num_hidden_layers=1, intermediate_size=32, image_size=side)
    return transformers.ViTForImageClassification(config).eval()


def build_dinov2():
    torch.manual_seed(0)
    return transformers.Dinov2Model(transformers.Dinov2Config(**TINY_CONFIG, num_hidden_layers=4)).eval()


def save_model(model, directory, **processor_config):
    """Save `model` in `directory`, and return the name to load it by."""
    model.save_pretrained(directory)
    if processor_config:
        (directory / "preprocessor_config.json").write_text(json.dumps(processor_config))
    return str(directory)
