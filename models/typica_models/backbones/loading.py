"""Loads, validates, versions and caches backbones."""

import threading
from logging import ERROR
from pathlib import Path
from typing import Any, Final

import numpy as np
import torch
import xxhash
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import AttentionInterface, AutoModel
from transformers.utils import logging

from typica_models.backbones.migrations import load_legacy_preprocessing
from typica_models.backbones.names import LEGACY_VERSION_PREFIX, VERSION_PREFIX, BackboneError, fetch_model_directory
from typica_models.backbones.network import PATCH_MODEL_TYPES, Backbone
from typica_models.backbones.preprocessing import load_preprocessing
from typica_models.devices import get_matmul_dtype, select_device
from typica_models.images import Pixels, stack_frames

MIN_BFLOAT16_COSINE: Final = 0.999  # between the probe's bfloat16 and float32 embeddings; below it, float32 is kept
MAX_REPEAT_DISTANCE: Final = 1e-5  # between two float32 embeddings of the probe: allows for rounding only

_cache: Final[dict[tuple[Path, str, bool], Backbone]] = {}
_load_lock: Final = threading.Lock()


def get_cached_backbone(name: str, device: str, is_legacy: bool) -> Backbone:
    """Return the cached backbone, loading it on a miss. Names that resolve to one directory share an entry."""
    directory = fetch_model_directory(name).resolve()
    try:
        device = select_device(device)
        key = directory, device, is_legacy
        if key not in _cache:  # checked without the lock too, so that a hit never waits for another model to load
            with _load_lock:
                if key not in _cache:
                    _cache[key] = _load_from_directory(name, directory, device, is_legacy)
    except (OSError, ImportError, ValueError, RuntimeError, TypeError, AttributeError, SafetensorError) as error:
        raise BackboneError(f"{name} cannot be used: {error}") from error
    return _cache[key]


def _load_from_directory(name: str, directory: Path, device: str, is_legacy: bool) -> Backbone:
    model, missing_keys = _load_model(directory)
    hashed_tensors = [tensor for key, tensor in model.named_parameters() if key not in missing_keys]
    if is_legacy:
        preprocessing, version_prefix = load_legacy_preprocessing(directory), LEGACY_VERSION_PREFIX
    else:
        preprocessing, version_prefix = load_preprocessing(directory, model.config), VERSION_PREFIX
        # Only persistent buffers: the others are derived, and differ between releases of transformers.
        stored_keys = model.state_dict().keys() - missing_keys
        hashed_tensors += [tensor for key, tensor in model.named_buffers() if key in stored_keys]
        scales = torch.cat([255 * preprocessing.matrix.flatten(), preprocessing.offset])
        hashed_tensors += [torch.tensor(preprocessing.size), (1000 * scales).round().long()]
    backbone = Backbone(name, model, preprocessing, device, version_prefix + _hash_tensors(hashed_tensors))
    _require_deterministic(backbone)
    if not is_legacy and get_matmul_dtype(torch.device(device)) is torch.bfloat16:
        _enable_bfloat16_if_accurate(backbone)
    return backbone


def _load_model(directory: Path) -> tuple[Any, set[str]]:
    """Return the float32 image model in `directory`, and the state-dict keys that its checkpoint lacks."""
    logging.set_verbosity(ERROR)  # the warning about an unused classifier head looks like an error
    logging.disable_progress_bar()
    model, loading_info = AutoModel.from_pretrained(
        directory, use_safetensors=True, trust_remote_code=False, dtype=torch.float32, output_loading_info=True
    )
    # Missing weights are initialized randomly. Classifiers are often saved without the pooler, which is unused here.
    missing_keys = set(loading_info["missing_keys"])
    if required_keys := sorted(key for key in missing_keys if not key.startswith("pooler.")):
        raise BackboneError(f"it lacks weights, such as {required_keys[0]}")
    if model.config.model_type == "siglip":  # its checkpoint has a text tower too
        model = model.vision_model
    if model.main_input_name != "pixel_values":
        raise BackboneError("it is not an image model")
    return model, missing_keys


def _hash_tensors(tensors: list[Tensor]) -> str:
    digest = xxhash.xxh64()
    for tensor in tensors:
        digest.update(tensor.detach().contiguous().numpy().tobytes())
    return digest.hexdigest()


def _make_probe_image(backbone: Backbone) -> Pixels:
    return stack_frames(np.random.default_rng(0).integers(0, 256, (1, 12, 12, 3), np.uint8), backbone.size)


def _require_deterministic(backbone: Backbone) -> None:
    """Raise BackboneError if two passes over one image differ, as under ViT-MAE's random masking."""
    probe = _make_probe_image(backbone)
    differences = np.subtract(backbone.embed_images(probe), backbone.embed_images(probe))
    if (distance := float(np.linalg.norm(differences, axis=-1).max())) > MAX_REPEAT_DISTANCE:
        raise BackboneError(f"it is random in eval mode: two embeddings of one image are {distance:.2g} apart")


def _enable_bfloat16_if_accurate(backbone: Backbone) -> None:
    """Run matrix products in bfloat16 if the probe's embedding hardly changes. Residuals and norms stay in float32."""
    probe = _make_probe_image(backbone)
    expected = backbone.embed_images(probe).unit[0]
    backbone.uses_bfloat16 = True
    backbone.uses_bfloat16 = bool(expected @ backbone.embed_images(probe).unit[0] >= MIN_BFLOAT16_COSINE)
    if not backbone.uses_bfloat16:
        return
    for module in backbone.model.modules():
        if isinstance(module, nn.Linear):
            module.bfloat16()  # autocast would repeat this cast at every pass
    if backbone.device == "cpu" and backbone.model.config.model_type in PATCH_MODEL_TYPES:
        AttentionInterface.register("per_head", _compute_attention_per_head)
        backbone.model.set_attn_implementation("per_head")


def _compute_attention_per_head(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, mask: None, scaling: float, **_: object
) -> tuple[Tensor, None]:
    """Map (N, heads, tokens, D) inputs to (N, tokens, heads, D).

    In bfloat16 on a CPU, plain products take half the time of torch's fused attention, and one head fits in the cache.
    """
    heads = zip((query * scaling).unbind(1), key.unbind(1), value.unbind(1), strict=True)
    return torch.stack([(q @ k.mT).softmax(-1) @ v for q, k, v in heads], 2), None
