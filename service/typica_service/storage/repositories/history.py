"""Visits and chart points: the latest points in full, and each interval's peak in tiers that coarsen with age.

A tier is a ring buffer indexed by capture time. So its size is bounded whatever a camera's clock does, and a jump of
that clock deletes nothing.
"""

import math
from typing import NamedTuple

from typica_service.storage.connection import RedisConnection
from typica_service.storage.records.timeline import ChartPoint, ChartState, Visit
from typica_service.storage.repositories import declare_keys
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_POINTS = 2_000
TRIM_INTERVAL_BATCHES = 64  # an XTRIM with every point would add to the bytes that each batch writes
MAX_VISITS = 10_000
HOUR, DAY = 3600, 86_400


class Tier(NamedTuple):
    interval_seconds: int
    retention_seconds: int

    @property
    def slot_count(self) -> int:
        return self.retention_seconds // self.interval_seconds + 1


# The last tier has the retention of the one before it. It makes months as quick to read as a day.
TIERS = (Tier(10, 6 * HOUR), Tier(60, 2 * DAY), Tier(300, 14 * DAY), Tier(1200, 90 * DAY), Tier(7200, 90 * DAY))


@declare_keys
def list_keys(stream: Stream) -> list[str]:
    keys = stream.keys
    return [keys.points, keys.visits, *(keys.get_peaks_key(tier.interval_seconds) for tier in TIERS)]


def get_atypicality(point: ChartPoint) -> float:
    return point.atypicality or 0.0


def add_point(transaction: Transaction, point: ChartPoint) -> None:
    keys, chart, data = transaction.stream.keys, transaction.stream.chart, point.to_bytes()
    transaction.add_command("XADD", keys.points, point.image_count, "", data)
    open_intervals = list(chart.open_intervals or [(-1, 0.0)] * len(TIERS))
    atypicality = get_atypicality(point)
    for tier_index, (tier, (open_interval, peak)) in enumerate(zip(TIERS, open_intervals, strict=True)):
        interval = int(point.time // tier.interval_seconds)
        if interval != open_interval or atypicality > peak:
            open_intervals[tier_index] = interval, atypicality
            transaction.add_command("HSET", keys.get_peaks_key(tier.interval_seconds), interval % tier.slot_count, data)
    has_new_peak = tuple(open_intervals) != chart.open_intervals
    if has_new_peak or point.batch_id % TRIM_INTERVAL_BATCHES == 0:
        transaction.add_command("XTRIM", keys.points, "MAXLEN", "~", MAX_POINTS)
    if has_new_peak:
        times = (chart.first_time, chart.last_time, point.time) if chart.open_intervals else (point.time,)
        transaction.update_parts(chart=ChartState(min(times), max(times), tuple(open_intervals)))


def add_visit(transaction: Transaction, visit: Visit) -> None:
    key = transaction.stream.keys.visits
    transaction.add_command("ZADD", key, repr(visit.start_time), visit.to_bytes())
    transaction.add_command("ZREMRANGEBYRANK", key, 0, -MAX_VISITS - 1)


async def read_latest_points(connection: RedisConnection, stream: Stream, count: int) -> list[ChartPoint]:
    """Returns up to `count` points, in order of arrival."""
    client = await connection.get_client()
    entries = await client.xrevrange(stream.keys.points, count=count)
    return [ChartPoint.from_bytes(fields[b""]) for _, fields in reversed(entries)]


async def read_peaks(
    connection: RedisConnection, stream: Stream, tier: Tier, start: float, end: float
) -> list[ChartPoint]:
    intervals = range(int(start // tier.interval_seconds), int(end // tier.interval_seconds) + 1)
    slots = [interval % tier.slot_count for interval in intervals[: tier.slot_count]]
    client = await connection.get_client()
    values = await client.hmget(stream.keys.get_peaks_key(tier.interval_seconds), slots)
    return [point for data in values if data and start <= (point := ChartPoint.from_bytes(data)).time <= end]


async def read_visits(
    connection: RedisConnection, stream: Stream, start: float = -math.inf, end: float = math.inf
) -> list[Visit]:
    """Returns the visits that started from `start` to `end`, with the previous and the next one, oldest first."""
    client, key = await connection.get_client(), stream.keys.visits
    values = [
        *await client.zrevrangebyscore(key, f"({start!r}", "-inf", start=0, num=1),
        *await client.zrangebyscore(key, start, end),
        *await client.zrangebyscore(key, f"({end!r}", "+inf", start=0, num=1),
    ]
    return sorted(map(Visit.from_bytes, values), key=lambda visit: (visit.start_time, visit.position))
