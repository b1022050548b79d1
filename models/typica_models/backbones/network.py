"""A loaded pretrained model, which computes image embeddings and patch tokens."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Final, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from typica_models.backbones.names import BackboneError
from typica_models.features import FeatureSpace
from typica_models.images import Frames, Pixels, Size
from typica_models.parallel import map_in_parallel

if TYPE_CHECKING:  # it imports transformers, which takes seconds
    from typica_models.backbones.preprocessing import Preprocessing

MAX_GPU_BATCH_PIXELS: Final = 32 * 224 * 224  # per forward pass, which bounds GPU memory
PATCH_MODEL_TYPES: Final = ("dinov2", "dinov2_with_registers")  # accept any input size, and keep patch tokens local


class Embeddings(NamedTuple):
    """Two unit vectors per image from one forward pass, each array (N, dimension)."""

    pooled: NDArray[np.float32]  # the first token plus the mean of all tokens: for change detection and classification
    unit: NDArray[np.float32]  # the class token, or the mean token if there is none: for search and novelty


class Backbone:
    """Thread-safe. On a CPU each image has its own forward pass, so its result does not depend on its batch."""

    def __init__(self, name: str, model: Any, preprocessing: Preprocessing, device: str, version: str) -> None:
        self.name, self.device, self.version = name, device, version
        self.size, self.side = preprocessing.size, max(preprocessing.size)  # of the input, in pixels
        self.model, self.uses_bfloat16 = model.eval().requires_grad_(False).to(device), False
        self._preprocessing = preprocessing
        self._has_class_token = any("cls_token" in key for key, _ in model.named_parameters())
        self.dimension: int = self.embed_images(np.zeros((1, *self.size, 3), np.uint8)).unit.shape[1]
        self.pooled_space = FeatureSpace("backbone-pooled", version, self.dimension, "cosine")
        self.unit_space = FeatureSpace("backbone-unit", version, self.dimension, "cosine")

    @property
    def patch_side(self) -> int:
        """The side of a patch in pixels. Raises BackboneError if the model has no usable patch tokens."""
        if (model_type := self.model.config.model_type) not in PATCH_MODEL_TYPES:
            raise BackboneError(f"{self.name} is a {model_type} model, and inspection needs one of the DINOv2 family")
        return int(self.model.config.patch_size)

    def get_batch_size(self, size: Size) -> int:
        """Return how many images of `size` one forward pass should take: 1 on a CPU."""
        return 1 if self.device == "cpu" else max(1, MAX_GPU_BATCH_PIXELS // (size[0] * size[1]))

    def embed_images(self, frames: Frames) -> Embeddings:
        """Embed any number of `frames`, in the shared thread pool."""
        if not len(frames):
            return Embeddings(*np.empty((2, 0, self.dimension), np.float32))
        batch_size = self.get_batch_size(self.size)
        batches = [frames[start : start + batch_size] for start in range(0, len(frames), batch_size)]
        return Embeddings(*np.concatenate(map_in_parallel(self.embed_batch, batches, self.device), 1))

    @torch.inference_mode()
    def embed_batch(self, frames: Frames) -> Embeddings:
        """Embed 1 to `get_batch_size(self.size)` frames in one forward pass, in the calling thread."""
        pixel_values = self._to_model_input(self._preprocessing.resize_frames(frames))
        with self._create_autocast():
            hidden = self.model(pixel_values=pixel_values).last_hidden_state.float()  # (N, tokens, D) or (N, D, H, W)
        mean = hidden.mean((2, 3)) if hidden.ndim == 4 else hidden.mean(1)
        pooled = mean if hidden.ndim == 4 else hidden[:, 0] + mean
        unit = hidden[:, 0] if hidden.ndim == 3 and self._has_class_token else mean
        return Embeddings(*functional.normalize(torch.stack([pooled, unit]).nan_to_num(), dim=2).cpu().numpy())

    @torch.inference_mode()
    def compute_patch_tokens(self, images: Pixels, depths: Sequence[float], mask: NDArray[np.bool_]) -> Tensor:
        """Return (N, unmasked patches, len(depths), dimension) on the device, from one pass in the calling thread.

        The sides of `images` are multiples of `patch_side`. Only patches where `mask` (rows, columns) is true enter the
        encoder, so the others affect nothing. `depths` are fractions of the layer count; deeper layers are not run.
        """
        layers = self.model.encoder.layer
        layer_numbers = [max(1, round(depth * len(layers))) for depth in depths]
        pixel_values, outputs = self._to_model_input(images), {}
        with self._create_autocast():
            hidden = self.model.embeddings(pixel_values).float()  # (N, tokens, D)
            prefix_length = hidden.shape[1] - mask.size  # the class token, and any registers
            # Integer indices, since a boolean mask would synchronize with a GPU.
            token_indices = np.flatnonzero(np.append(np.ones(prefix_length, bool), mask))
            hidden = hidden[:, torch.tensor(token_indices, device=self.device)]
            for layer_number, layer in enumerate(layers[: max(layer_numbers)], 1):
                hidden = layer(hidden)
                if layer_number in layer_numbers:
                    outputs[layer_number] = hidden[:, prefix_length:]
        return torch.stack([outputs[layer_number] for layer_number in layer_numbers], 2)

    def _to_model_input(self, images: Pixels) -> Tensor:
        return self._preprocessing.normalize_pixels(torch.tensor(images, device=self.device))

    def _create_autocast(self) -> torch.autocast:
        return torch.autocast(torch.device(self.device).type, torch.bfloat16, enabled=self.uses_bfloat16)
