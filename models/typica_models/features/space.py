"""The identity of a kind of image vector."""

from dataclasses import dataclass
from typing import Literal

type Metric = Literal["cosine", "euclidean"]


@dataclass(frozen=True, slots=True)
class FeatureSpace:
    """Two vectors are comparable only if their spaces are equal."""

    name: str
    version: str  # changes whenever the same image would get a different vector
    dimension: int
    metric: Metric
