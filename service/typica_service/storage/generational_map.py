"""A bounded Redis map that evicts its oldest entries.

Entries go into the current generation. When that is full, or half of its TTL has passed, the previous generation is
deleted and a new one starts. So a map holds between one and two generations, and needs no index by age.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from typica_service.domain.structs import replace
from typica_service.storage import retention
from typica_service.storage.connection import Argument, RedisConnection
from typica_service.storage.records.streams import Generation, Generations
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import NO_PENDING_VALUES, PendingValues, Transaction

ENTRY_OVERHEAD_BYTES = 100  # about what Redis spends on an entry beyond its value


@dataclass(frozen=True)
class GenerationalMap:
    name: str
    generation_bytes: int  # a generation is full once it has this many bytes
    generation_images: int = 0  # and this many images

    def list_keys(self, stream: Stream) -> list[str]:
        return [stream.keys.get_generation_key(self.name, generation) for generation in (0, 1)]

    def get_generation(self, stream: Stream) -> Generation:
        return stream.generations.by_map_name.get(self.name) or Generation()

    def is_half_expired(self, stream: Stream, now: float, ttl: float) -> bool:
        """Also true after the clock has been set back, or the generation would last until the clock caught up."""
        return abs(now - self.get_generation(stream).created_at) >= ttl / 2

    async def read_values(
        self,
        connection: RedisConnection,
        stream: Stream,
        fields: Sequence[Argument],
        pending: PendingValues = NO_PENDING_VALUES,
    ) -> list[bytes | None]:
        values = [pending.get((self.name, field)) for field in fields]
        serial = self.get_generation(stream).serial
        for generation in (serial, serial - 1):
            if not all(values):
                client = await connection.get_client()
                stored_values = await client.hmget(stream.keys.get_generation_key(self.name, generation), fields)
                values = [value or stored for value, stored in zip(values, stored_values, strict=True)]
        return values

    def put_value(
        self,
        transaction: Transaction,
        field: Argument,
        value: bytes,
        now: float,
        *,
        image_count: int = 0,
        rotate: bool,
        durable: bool = True,
    ) -> str:
        """Returns the key that received the value. `rotate` starts a new generation even if the current has room."""
        stream = transaction.stream
        generation = self.get_generation(stream)
        is_full = generation.byte_count >= self.generation_bytes and generation.image_count >= self.generation_images
        if rotate or is_full or not generation.serial:
            generation = Generation(generation.serial + 1, now)
            retention.recycle_key(transaction, stream.keys.get_generation_key(self.name, generation.serial), now)
        key = stream.keys.get_generation_key(self.name, generation.serial)
        transaction.add_command("HSET", key, field, value, durable=durable)
        transaction.pending_values[self.name, field] = value
        generation = replace(
            generation,
            byte_count=generation.byte_count + len(value) + ENTRY_OVERHEAD_BYTES,
            image_count=generation.image_count + image_count,
        )
        transaction.update_parts(generations=Generations({**stream.generations.by_map_name, self.name: generation}))
        return key
