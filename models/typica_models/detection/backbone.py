"""A pretrained image model as the descriptor, for changes of content that texture and layout do not show."""

from typing import TYPE_CHECKING

import numpy as np

from typica_models import backbones
from typica_models.detection.builtin import compute_builtin_rows
from typica_models.detection.descriptor import FeatureBatch
from typica_models.detection.embeddings import get_projection
from typica_models.detection.layout import APPEARANCE_COLUMNS
from typica_models.images import Frames, Polygons, mask_frames

if TYPE_CHECKING:
    from typica_models.backbones.network import Embeddings


class BackboneDescriptor:
    """A row holds the built-in grids, a fixed random projection of the pooled features, and the unit vector."""

    def __init__(self, name: str, device: str, stored_version: str | None) -> None:
        self.backbone = backbones.load_backbone(name, device, stored_version=stored_version)
        self.version, self.side = self.backbone.version, self.backbone.side
        self._projection = get_projection(self.backbone.dimension)

    def describe_images(
        self, frames: Frames, ignore: Polygons = (), embeddings: Embeddings | None = None
    ) -> FeatureBatch:
        masked_frames = mask_frames(frames, ignore)
        pooled, unit = embeddings or self.backbone.embed_images(masked_frames)
        appearance = compute_builtin_rows(masked_frames)[:, APPEARANCE_COLUMNS]
        return FeatureBatch(np.hstack([appearance, pooled @ self._projection, unit]), frames, pooled)
