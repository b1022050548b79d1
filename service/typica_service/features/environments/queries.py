"""Read-only questions about a stream's environments, and about how images fit them."""

import asyncio
import time

import msgspec

from typica_client import replies
from typica_service.domain.errors import InvalidInputError, UnavailableError
from typica_service.domain.structs import replace
from typica_service.domain.timestamps import to_datetime
from typica_service.features.alerts.frame_views import get_view_index
from typica_service.features.objects.explanation import add_objects
from typica_service.features.pipeline import StreamPipeline
from typica_service.features.timeline.replies import (
    ImageScores,
    build_batch_reply,
    pack_predictions,
    unpack_predictions,
)
from typica_service.features.timeline.staleness import get_feed_health
from typica_service.features.training.methods import get_method
from typica_service.imaging.heat_maps import render_heat_map, render_overlay
from typica_service.inference.image_reader import Upload
from typica_service.storage.connection import RedisConnection
from typica_service.storage.repositories import recent_batches
from typica_service.storage.stream import Stream

OVERLAY_LONG_SIDE = 1280


def describe_environment(stream: Stream, environment: int) -> replies.Environment:
    record, method = stream.environments[environment], get_method(stream)
    return replies.Environment(
        id=environment,
        name=record.name,
        status=stream.get_status(environment),
        merged_into=record.merged_into,
        view=get_view_index(stream, environment),
        enrolled=record.is_enrolled,
        image_count=record.image_count,
        visits=record.visit_count,
        first_seen=to_datetime(record.first_seen),
        last_seen=to_datetime(record.last_seen),
        learning=method.is_learning(stream, environment),
        learned_images=method.count_learned_images(stream, environment),
    )


async def read_current_environment(
    connection: RedisConnection, pipeline: StreamPipeline, stream: Stream
) -> replies.CurrentEnvironment:
    _require_verdict(stream)
    latest = stream.latest
    if (stored_reply := await recent_batches.read_reply(connection, stream, latest.batch_id)) is None:
        raise UnavailableError("newer batches have just replaced the latest")
    record = stream.environments[stream.resolve_alias(latest.environment)]
    reply = build_batch_reply(stream, stored_reply, pipeline.extractor.max_side, stream.get_aliases())
    return replies.CurrentEnvironment(
        **msgspec.structs.asdict(replace(reply, environment=record.id)),
        name=record.name,
        status=record.status,
        learning=get_method(stream).is_learning(stream, latest.environment),
        since=to_datetime(latest.visit_start_time),
        health=get_feed_health(stream, time.time()) or "ok",
    )


async def judge_images(
    pipeline: StreamPipeline, stream: Stream, upload: Upload, expect: int | None
) -> replies.JudgementReply:
    stream = _override_expected_environment(stream, expect)
    decoded, aliases = await pipeline.extractor.decode_upload(stream.config, upload), stream.get_aliases()
    scores = await pipeline.image_scorer.score_images(stream, upload, decoded)
    judgement = await pipeline.change_detector.judge_images(stream, upload, decoded)
    scores = scores or ImageScores.from_predictions(judgement.predictions)
    data = pack_predictions(scores.predictions, aliases)
    return replies.JudgementReply(
        environment=None if (environment := judgement.environment) is None else aliases.get(environment, environment),
        atypicality=judgement.atypicality,
        predictions=unpack_predictions(data, decoded.ids, scores.regions, scores.verdicts, scores.defect_types),
    )


async def render_explanation(
    connection: RedisConnection,
    pipeline: StreamPipeline,
    stream: Stream,
    upload: Upload,
    expect: int | None,
    *,
    as_overlay: bool,
) -> bytes:
    """Returns a PNG heat map of where one image is unusual."""
    stream = _override_expected_environment(stream, expect)
    decoded = await pipeline.extractor.decode_upload(stream.config, upload)
    if len(decoded.frames) != 1:
        raise InvalidInputError(f"/explain takes one image, and this request has {len(decoded.frames)}")
    explanation = await pipeline.image_scorer.explain_image(stream, upload, decoded)
    explanation = explanation or await pipeline.change_detector.explain_image(stream, upload, decoded)
    heat_map, boxes = await add_objects(connection, stream, decoded.frames[0], explanation)

    def render_png() -> bytes:
        if as_overlay:
            return render_overlay(decoded.render_image(0, OVERLAY_LONG_SIDE), heat_map, boxes)
        height, width = decoded.frames[0].shape[:2]
        return render_heat_map(heat_map, (height, width))

    return await asyncio.to_thread(render_png)


def _require_verdict(stream: Stream) -> None:
    if not stream.latest.batch_id:
        raise UnavailableError(f"no batch of stream {stream.name!r} has been judged yet")


def _override_expected_environment(stream: Stream, expect: int | None) -> Stream:
    """Returns a copy of `stream` that has the option `expect`, for one request."""
    if not stream.environments:
        _require_verdict(stream)
    if expect is None:
        return stream
    stream.get_environment(expect)
    return replace(stream, config=replace(stream.config, options=replace(stream.options, expect=expect)))
