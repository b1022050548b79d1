"""A stream's bounded outbox of the results of inspected parts, which wait for the MQTT broker."""

from collections.abc import Sequence
from typing import NamedTuple

from typica_service.storage.connection import RedisConnection
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_RESULTS = 10_000  # more than the parts of one request; beyond it, the oldest are dropped
TTL_SECONDS = 86_400  # after the latest result
PAGE_SIZE = 500


class ResultPage(NamedTuple):
    payloads: list[bytes]
    end_position: int  # exclusive


@declare_keys
def list_keys(stream: Stream) -> list[str]:
    return [stream.keys.mqtt_results]


def append_result(transaction: Transaction, position: int, payload: bytes) -> None:
    key = transaction.stream.keys.mqtt_results
    transaction.add_command("XADD", key, "MAXLEN", MAX_RESULTS, f"{position}-1", "json", payload)  # 0-0 is invalid
    transaction.set_ttl(key, TTL_SECONDS)


async def read_pages(connection: RedisConnection, streams: Sequence[Stream]) -> list[tuple[Stream, ResultPage]]:
    """Returns the oldest results of each of `streams` that has any."""
    commands = [("XRANGE", stream.keys.mqtt_results, "-", "+", "COUNT", str(PAGE_SIZE)) for stream in streams]
    return [
        (stream, ResultPage([fields[b"json"] for _, fields in entries], int(entries[-1][0].partition(b"-")[0]) + 1))
        for stream, entries in zip(streams, await connection.run_pipeline(commands), strict=True)
        if entries
    ]


async def delete_page(connection: RedisConnection, stream: Stream, page: ResultPage) -> None:
    client = await connection.get_client()
    await client.xtrim(stream.keys.mqtt_results, minid=page.end_position, approximate=False)
