"""An incrementally reloaded stream equals the stored one, after any sequence of commits by other processes."""

import asyncio
import random
from dataclasses import dataclass, field

import pytest

from typica_client.stream_options import StreamOptions
from typica_service.domain.settings import Settings
from typica_service.storage import stream_store
from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.environments import Environment


@dataclass(frozen=True)
class FakeTracker:
    """Implements the part of `Tracker` that StreamStore uses."""

    parts: dict = field(default_factory=dict)

    def encode_changes(self, previous):
        names = self.parts.keys() | previous.parts.keys()
        return {name: self.parts.get(name, b"") for name in names if self.parts.get(name) != previous.parts.get(name)}

    def apply_changes(self, parts):
        return FakeTracker({name: part for name, part in (self.parts | parts).items() if part})


@pytest.mark.parametrize("seed", range(3))
def test_cached_streams_reload_written_and_deleted_parts(server, stream, monkeypatch, seed):
    monkeypatch.setattr(stream_store, "Tracker", FakeTracker)
    rng, expected_parts, expected_counts = random.Random(seed), {}, {}

    def edit_tracker(transaction):
        for name in rng.sample("abcdef", 2):
            expected_parts[name] = rng.choice([b"", rng.randbytes(4)])
        transaction.update_parts(tracker=transaction.stream.tracker.apply_changes(expected_parts))

    def edit_environment(transaction):
        expected_counts[index := rng.randrange(3)] = rng.randrange(1000)
        transaction.put_environment(Environment(index, 0, 0, "normal", image_count=expected_counts[index]))

    async def run_edits():
        connection = RedisConnection(server.redis_url)
        replicas = [stream_store.StreamStore(connection, Settings()) for _ in range(3)]
        await replicas[0].find_or_create(stream, StreamOptions())
        for _ in range(120):
            edit = rng.choice([edit_tracker, edit_environment])
            await rng.choice(replicas).update_stream(stream, edit, with_tracker=edit is edit_tracker)
            loaded = await rng.choice(replicas).get_stream(stream, with_tracker=(with_tracker := rng.random() < 0.5))
            assert {index: record.image_count for index, record in loaded.environments.items()} == expected_counts
            stored_parts = {name: part for name, part in expected_parts.items() if part}
            assert not with_tracker or loaded.tracker.parts == stored_parts
        client = await connection.get_client()
        assert await client.zcard(loaded.keys.part_versions) <= 1 + len(expected_counts) + len(stored_parts)
        await connection.close()

    asyncio.run(run_edits())
