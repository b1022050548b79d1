"""The interface between a descriptor and the tracker."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, Protocol, Self

import numpy as np

from typica_models.detection.layout import Floats
from typica_models.images import Frames, Polygons

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone, Embeddings


class FeatureBatch(NamedTuple):
    rows: Floats  # (N, D), with the columns of `layout`; each row depends only on its own image
    frames: Frames  # the tracker computes the structure tensor field of a few of them
    features: Floats | None = None  # a backbone's vectors, for classification and search
    has_appearance: bool = True  # False if the rows describe a user's embeddings, and not the frames

    @classmethod
    def concatenate(cls, chunks: Iterable[Self], frames: Frames) -> Self:
        """`chunks` describe consecutive slices of `frames`."""
        rows, features = zip(*((chunk.rows, chunk.features) for chunk in chunks), strict=True)
        if len(rows) == 1:
            return cls(rows[0], frames, features[0])
        return cls(np.concatenate(rows), frames, None if features[0] is None else np.concatenate(features))


class Descriptor(Protocol):
    """A fixed function from an image to a row of numbers."""

    version: str  # rows of different versions cannot be compared
    side: int  # in pixels: downscale images to this long side first, since a larger one adds nothing

    @property
    def backbone(self) -> Backbone | None:
        """The pretrained network that the descriptor runs, if it has one."""

    def describe_images(
        self, frames: Frames, ignore: Polygons = (), embeddings: Embeddings | None = None
    ) -> FeatureBatch:
        """Returns one row per frame, computed with the `ignore` regions masked. Thread-safe.

        A caller that schedules `backbone` itself passes its `embeddings` of the masked frames.
        """
