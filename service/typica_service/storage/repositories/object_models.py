"""The state of the object detector, for each preset of a stream that has zones.

It changes with each sample and is too large to write to disk as often. So a sample window stays in Redis's memory, and
a view model is written to disk only at checkpoints. After a restart of Redis, detection resumes from the latest one.
"""

from typing import Any, NamedTuple

import msgspec
import numpy as np

from typica_models.objects import ObjectDetector, SampleWindow, ViewModel
from typica_service.storage import retention
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.base import PackedArray
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

CHECKPOINT_BYTES_PER_IMAGE = 100  # on average, for the periodic checkpoints of one preset
MIN_WINDOW_TTL_SECONDS = 600.0  # after a window's latest sample
WINDOW_TTL_RATIO = 2  # to the duration of a slow camera's window


class _ModelEntry(msgspec.Struct, frozen=True):
    model: msgspec.Raw  # a ViewModel
    checkpoint_position: int  # the stream's image count at the latest checkpoint


class StoredDetector(NamedTuple):
    detector: ObjectDetector
    checkpoint_position: int = 0


def _pack_array(array: np.ndarray) -> PackedArray:
    return PackedArray.from_numpy(array.astype(np.float16) if array.dtype == np.float32 else array)


def _unpack_array(_: type, value: Any) -> np.ndarray:
    array = np.frombuffer(value["data"], value["dtype"]).reshape(value["shape"])
    return array.astype(np.float32) if array.dtype == np.float16 else array


_encoder = msgspec.msgpack.Encoder(enc_hook=_pack_array)
_entry_decoder = msgspec.msgpack.Decoder(_ModelEntry)
_model_decoder = msgspec.msgpack.Decoder(ViewModel, dec_hook=_unpack_array)
_window_decoder = msgspec.msgpack.Decoder(SampleWindow, dec_hook=_unpack_array)


@declare_keys
def list_keys(stream: Stream) -> list[str]:
    return [stream.keys.object_models]


async def read_detector(connection: RedisConnection, transaction: Transaction, preset: int | None) -> StoredDetector:
    """Includes what `transaction` itself has written."""
    keys, field, client = transaction.stream.keys, str(preset), await connection.get_client()

    async def read_value(key: str) -> bytes | None:
        if (key, field) in transaction.pending_values:
            return transaction.pending_values[key, field]
        value: bytes | None = await client.hget(key, field)
        return value

    entry_data, window_data = await read_value(keys.object_models), await read_value(keys.object_windows)
    if not entry_data:
        return StoredDetector(ObjectDetector())
    entry, window = _entry_decoder.decode(entry_data), SampleWindow()
    if window_data:
        window = _window_decoder.decode(window_data)
    return StoredDetector(ObjectDetector(_model_decoder.decode(entry.model), window), entry.checkpoint_position)


async def read_models(connection: RedisConnection, stream: Stream) -> dict[int | None, ViewModel]:
    """Returns the model of each preset."""
    entries = await (await connection.get_client()).hgetall(stream.keys.object_models)
    return {
        int(field) if field.isdigit() else None: _model_decoder.decode(_entry_decoder.decode(data).model)
        for field, data in entries.items()
    }


def put_model(
    transaction: Transaction, preset: int | None, model: ViewModel, checkpoint_position: int, *, is_durable: bool
) -> None:
    """Also writes `model` to disk if enough images have arrived since `checkpoint_position`."""
    key, position = transaction.stream.keys.object_models, transaction.stream.ingest.image_count
    model_data = _encoder.encode(model)
    is_durable |= bool(model.backgrounds) and (position - checkpoint_position) * CHECKPOINT_BYTES_PER_IMAGE >= len(
        model_data
    )
    data = _encoder.encode(_ModelEntry(msgspec.Raw(model_data), position if is_durable else checkpoint_position))
    transaction.add_command("HSET", key, str(preset), data, durable=is_durable)
    transaction.pending_values[key, str(preset)] = data


def put_window(transaction: Transaction, preset: int | None, window: SampleWindow, now: float, ttl: float) -> None:
    """Samples show people, so they expire soon after the camera stops, and within `ttl` seconds in any case."""
    key, data = transaction.stream.keys.object_windows, _encoder.encode(window)
    transaction.add_command("HSET", key, str(preset), data, durable=False)
    transaction.pending_values[key, str(preset)] = data
    retention.retain_volatile_key(transaction, key, now, ttl, ttl)
    if window.duration:  # one sample does not show how slow the camera is
        idle_deadline = now + max(MIN_WINDOW_TTL_SECONDS, WINDOW_TTL_RATIO * window.duration)
        transaction.expire_images_at(key, min(idle_deadline, transaction.stream.expiries.by_key[key]), durable=False)


def delete_detectors(transaction: Transaction, now: float) -> None:
    keys = transaction.stream.keys
    retention.discard_keys(transaction, [keys.object_windows], now)
    transaction.delete_keys([keys.object_models])
    transaction.purge_log.record_deletion(now)
