"""The replies of `GET /drift` and `GET /selection`. `typica compare --json` prints a `Drift` too."""

from typing import Annotated

from msgspec import Meta, Struct

type ImageIds = Annotated[list[str | None], Meta(description="The `ids` that were sent; null for an image without one")]
type RecordIds = Annotated[list[str], Meta(description="In the same order. Empty for `typica compare`")]


class DriftCluster(Struct, frozen=True):
    image_count: int
    cause: str
    ids: ImageIds
    record_ids: RecordIds


class Drift(Struct, frozen=True):
    drifted: bool
    p_value: float
    image_count: int
    reference_count: int
    causes: Annotated[list[str], Meta(description="In the words of `reason`, the main cause first")]
    reference_accuracy: Annotated[float | None, Meta(description="Measured on the reference's labels")]
    estimated_accuracy: Annotated[float | None, Meta(description="Of the current images, without their labels")]
    clusters: Annotated[list[DriftCluster], Meta(description="The images behind the drift, most important first")]
    notes: Annotated[list[str], Meta(description="What limits this result, such as sampling")]


class Selection(Struct, frozen=True):
    """The image that is most worth labelling comes first."""

    ids: ImageIds
    record_ids: RecordIds
