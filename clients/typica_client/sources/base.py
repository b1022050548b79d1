"""The types that every source shares."""

from collections.abc import Callable, Collection, Generator, Sequence
from dataclasses import dataclass, field
from datetime import tzinfo
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol, TypedDict

from numpy.typing import NDArray

from typica_client.journal import JournalEntry
from typica_client.request_bodies import Layout

MAX_BATCH_BYTES = 32 << 20  # well under the server's limit on a request body
EVENT_IMAGE_SIDE = 640  # long side, in pixels, of the images that the server stores with events
MAX_EVENT_IMAGE_FPS = 5  # faster cameras send only the resolution that detection needs
COLUMN_NAMES = ("images", "ids", "labels", "times", "journal_entries", "embeddings", "probabilities")  # of a Batch

type TimeSource = Literal["auto", "exif", "name", "modified", "none"]
type DateOrder = Literal["dmy", "mdy"]
type SourceImage = NDArray[Any] | Path | bytes
type Matrix = NDArray[Any] | list[NDArray[Any]]


@dataclass
class StreamInfo:
    """What is known about the destination stream. Sources read it, and commands update it."""

    side: int | None = 192
    """The long side, in pixels, at which the server analyses a frame. None: frames keep their size."""

    last_captured: float | None = None
    """The capture time of the stream's latest image, if that is known."""

    last_received: float | None = None
    """When the server received the stream's latest batch: -inf if it has none, and None if the key may not read it."""


@dataclass(frozen=True)
class SourceOptions:
    """How sources are read. Each kind of source uses the fields that apply to it."""

    batch_size: int = 64
    batch_bytes: int = MAX_BATCH_BYTES
    folder_labels: bool = False
    fps: float | None = None
    max_side: int | None = None
    flush_after: float = 2
    layout: Layout | None = None
    images_key: str = "images"
    labels_key: str | None = None
    times: TimeSource = "auto"
    timezone: tzinfo | None = None
    date_order: DateOrder | None = None
    recorded_at: float | None = None
    ca_file: Path | None = None
    insecure: bool = False
    stream_info: StreamInfo = field(default_factory=StreamInfo)

    @property
    def frame_side(self) -> int | None:
        return self.max_side or self.stream_info.side

    @property
    def sends_event_images(self) -> bool:
        """Whether a camera's frames are sent as JPEG at EVENT_IMAGE_SIDE.

        The server must downscale them by 2 or more, which removes the compression artefacts.
        """
        is_downscaled = self.stream_info.side is not None and 2 * self.stream_info.side <= EVENT_IMAGE_SIDE
        return is_downscaled and self.max_side is None and self.fps is not None and self.fps <= MAX_EVENT_IMAGE_FPS


class BatchInputs(TypedDict):
    """The keyword arguments that pass a batch to a method of `Client` that takes images, embeddings or both."""

    images: NDArray[Any] | Sequence[SourceImage] | None
    embeddings: Matrix | None
    layout: Layout | None


class Batch(NamedTuple):
    images: NDArray[Any] | Sequence[SourceImage]
    """Empty if the batch has only `embeddings`."""

    ids: list[str]
    labels: NDArray[Any] | list[str] | None = None
    layout: Layout | None = None
    times: list[float] | None = None
    journal_entries: list[JournalEntry] | None = None
    embeddings: Matrix | None = None
    probabilities: Matrix | None = None
    idempotency_key: str | None = None
    """Set by `BatchSender` for one request, so a slice does not inherit it."""

    @property
    def has_model_outputs(self) -> bool:
        return self.embeddings is not None or self.probabilities is not None

    def get_inputs(self) -> BatchInputs:
        images = self.images if len(self.images) else None
        return {"images": images, "embeddings": self.embeddings, "layout": self.layout}

    def get_row_data(self, index: int) -> list[SourceImage]:
        """Returns the image, the embedding and the probabilities of row `index`, without those that are absent."""
        columns = self.images, self.embeddings, self.probabilities
        return [column[index] for column in columns if column is not None and len(column)]

    def count_row_bytes(self) -> list[int]:
        return [sum(map(get_byte_count, self.get_row_data(index))) for index in range(len(self.ids))]

    def slice_rows(self, start: int, stop: int | None = None) -> Batch:
        return self._map_columns(lambda column: column[start:stop])

    def remove_rows(self, indices: Collection[int]) -> Batch:
        return self._map_columns(lambda column: _remove_indices(column, indices))

    def _map_columns(self, transform: Callable[[Any], Any]) -> Batch:
        columns = {name: transform(column) for name in COLUMN_NAMES if (column := getattr(self, name)) is not None}
        return self._replace(idempotency_key=None, **columns)


class Source(Protocol):
    name: str
    """Safe to print: it contains no credentials."""

    expected_count: int | None
    """An estimate of the number of images, if one is known."""

    @property
    def skipped_count(self) -> int:
        """The number of files that are not images, and of frames that were damaged or dropped."""

    def read_batches(self) -> Generator[Batch]:
        """Yields the batches, and logs where their capture times come from."""


def get_byte_count(image: SourceImage) -> int:
    return image.stat().st_size if isinstance(image, Path) else len(image) if isinstance(image, bytes) else image.nbytes


def _remove_indices(column: Any, indices: Collection[int]) -> Any:
    return [value for index, value in enumerate(column) if index not in indices]
