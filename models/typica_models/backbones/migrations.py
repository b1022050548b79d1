"""Support for streams that Typica 0.1.0 created. Their images are deleted, so their vectors cannot be recomputed."""

from pathlib import Path

from transformers import ImageProcessingMixin

from typica_models.backbones.preprocessing import (
    DEFAULT_SIZE,
    IMAGENET_STATISTICS,
    Preprocessing,
    build_standardization,
    has_processor_config,
)


def load_legacy_preprocessing(directory: Path) -> Preprocessing:
    """Return 0.1.0's preprocessing: the model's mean and standard deviation, but always bilinear and 224×224."""
    settings = ImageProcessingMixin.get_image_processor_dict(directory)[0] if has_processor_config(directory) else {}
    return build_standardization(DEFAULT_SIZE, IMAGENET_STATISTICS | settings)._replace(is_bicubic=False)
