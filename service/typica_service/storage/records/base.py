"""The two encodings of a record, and arrays."""

from typing import Any, Self

import msgspec
import numpy as np
from numpy.typing import NDArray

_encoder = msgspec.msgpack.Encoder()


class Record(msgspec.Struct, frozen=True):
    """Stored as a map from field names to values."""

    def to_bytes(self) -> bytes:
        return _encoder.encode(self)

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return msgspec.msgpack.decode(data, type=cls)


class CompactRecord(Record, frozen=True, array_like=True, omit_defaults=True):
    """Stored as an array without field names, for the values that every batch writes."""


class PackedArray(Record, frozen=True):
    dtype: str
    shape: tuple[int, ...]
    data: memoryview

    @classmethod
    def from_numpy(cls, array: NDArray[Any]) -> Self:
        return cls(array.dtype.str, array.shape, np.ascontiguousarray(array).data.cast("B"))

    def to_numpy(self) -> NDArray[Any]:
        return np.frombuffer(self.data, self.dtype).reshape(self.shape)
