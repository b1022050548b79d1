"""A stream's classes as the API reports them, which includes changes that the worker has yet to apply."""

from collections.abc import Mapping

from msgspec import field

from typica_service.storage.records.base import CompactRecord, Record


class ClassEdit(Record, frozen=True):
    serial: int  # counts a stream's edits from 1
    time: float
    label: str
    new_label: str | None = field(name="new")  # None deletes the class

    def apply_to(self, counts: Mapping[str, int]) -> dict[str, int]:
        """Returns the image counts by label after this edit."""
        new_counts = dict(counts)
        count = new_counts.pop(self.label, None)
        if count is not None and self.new_label is not None:
            new_counts[self.new_label] = new_counts.get(self.new_label, 0) + count
        return new_counts


class CorrectedImage(CompactRecord, frozen=True):
    """The classes that an image is known to be in, or to have left, after a correction."""

    copy_counts: dict[str, int]  # by label; 0 for a class that it has left
    edit_count: int  # class edits that preceded this record


class LabelState(Record, frozen=True):
    counts: dict[str, int] = field(default_factory=dict)  # images by label, including the queued ones
    edits: tuple[ClassEdit, ...] = ()  # oldest first. Kept apart from the batch queue, which `learn: off` empties
    edit_count: int = 0
