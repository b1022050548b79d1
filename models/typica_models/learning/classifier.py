"""A ridge-regression classifier on fixed features, and the extraction of its input vectors."""

from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from typica_models.features.fourier import append_fourier_features
from typica_models.features.gradients import extract_gradient_features
from typica_models.images import Pixels
from typica_models.learning.classification import Classification
from typica_models.learning.open_set import OpenSetBounds
from typica_models.snapshots import deserialize_snapshot, serialize_snapshot

VECTORS_PER_CHUNK = 1024  # bounds memory
LOGIT_SCALE_PER_SQRT_CLASS = 2.5  # higher suits easy problems, and lower hard ones
STORED_BOUNDS_KEYS = ("centres", "spreads", "lengths", "deviation")  # of the fields of OpenSetBounds, in order


class Classifier:
    """The result of `ClassSums.solve_classifier`. It is small, immutable and thread-safe."""

    def __init__(
        self,
        classes: Sequence[str],
        weights: Tensor,
        backbone_dimension: int | None,
        logit_scale: float,
        bounds: OpenSetBounds | None,
    ) -> None:
        self.classes = list(classes)
        self.weights = weights  # (expanded dimension, classes)
        self.backbone_dimension = backbone_dimension  # None if it was trained on pixels
        self.logit_scale = logit_scale
        self.bounds = bounds  # None if Typica 0.1.0 solved it, and then every image is known

    def classify(self, pixels: Pixels, features: NDArray[Any] | None = None) -> Classification:
        """Pass backbone `features` if and only if the classifier was trained on them."""
        require_same_feature_source(self.backbone_dimension, features)
        chunks = [self._classify_vectors(vectors) for vectors in iterate_input_vectors(pixels, features, "cpu")]
        probabilities, is_known = (torch.cat(column).numpy() for column in zip(*chunks, strict=True))
        return Classification(self.classes, probabilities, is_known)

    def _classify_vectors(self, vectors: Tensor) -> tuple[Tensor, Tensor]:
        scores = append_fourier_features(vectors) @ self.weights  # (N, classes): about 1 for the true class, else 0
        is_known = torch.ones(len(vectors), dtype=torch.bool)
        if self.bounds:
            best, second_best = F.pad(scores, (0, 1)).topk(2).values.chunk(2, 1)
            is_known = self.bounds.find_inliers(vectors, scores, (best - second_best).clamp(max=1))
        return (self.logit_scale * scores).softmax(1), is_known

    def to_bytes(self) -> bytes:
        values = {"classes": self.classes, "backbone_width": self.backbone_dimension, "sharpness": self.logit_scale}
        bounds = dict(zip(STORED_BOUNDS_KEYS, self.bounds, strict=True)) if self.bounds else {}
        return serialize_snapshot("classifier", values, {"weights": self.weights, **bounds})

    @classmethod
    def from_bytes(cls, blob: bytes) -> Self:
        values, tensors = deserialize_snapshot("classifier", blob)
        weights = tensors.pop("weights")
        bounds = OpenSetBounds(*(tensors[key] for key in STORED_BOUNDS_KEYS)) if tensors else None
        return cls(values["classes"], weights, values["backbone_width"], values.get("sharpness", 1.0), bounds)


def compute_logit_scale(class_count: float) -> float:
    """Return the inverse softmax temperature that turns regression scores into logits."""
    return float(LOGIT_SCALE_PER_SQRT_CLASS * class_count**0.5)


def require_same_feature_source(backbone_dimension: int | None, features: NDArray[Any] | None) -> None:
    actual_dimension = None if features is None else features.shape[-1]
    if actual_dimension != backbone_dimension:
        expected, actual = (
            f"{dimension} backbone features" if dimension else "pixels"
            for dimension in (backbone_dimension, actual_dimension)
        )
        raise ValueError(f"the classes were learned from {expected}, not from {actual}")


def iterate_input_vectors(pixels: Pixels, features: NDArray[Any] | None, device: str) -> Iterator[Tensor]:
    """Return chunks (n, D) of the normalized `features`, or else of the gradient features of `pixels`.

    Invalid input raises ValueError at the call, before the first chunk.
    """
    if features is None:
        if pixels.dtype != np.uint8 or pixels.ndim != 4 or pixels.shape[3] not in (1, 3) or not len(pixels):
            raise ValueError(f"expected uint8 (N≥1, H, W, 1 or 3), got {pixels.dtype} {pixels.shape}")
        return extract_gradient_features(pixels, device)
    if features.ndim != 2 or not features.size or not np.isfinite(features).all():
        raise ValueError(f"expected finite features (N≥1, D), got {features.shape}")
    vectors = F.normalize(torch.tensor(features, dtype=torch.float32, device=device))
    return iter(torch.split(vectors, VECTORS_PER_CHUNK))
