"""Adds objects to the heat map of `/explain`, since the change detector soon learns them as normal."""

import asyncio

import cv2
import numpy as np

from typica_models.images import Pixels
from typica_models.objects import compute_box
from typica_service.features.objects.layouts import build_layout
from typica_service.features.objects.lifecycle import get_records_by_serial
from typica_service.features.pipeline import Explanation
from typica_service.storage.connection import RedisConnection
from typica_service.storage.repositories import object_models
from typica_service.storage.stream import Stream


async def add_objects(
    connection: RedisConnection, stream: Stream, frame: Pixels, explanation: Explanation
) -> Explanation:
    """Returns `explanation` with heat 1 and a box wherever `frame` differs from the accepted background of a zone."""
    if not stream.options.zones:
        return explanation
    masks = []
    for preset, model in (await object_models.read_models(connection, stream)).items():
        if layout := build_layout(stream.options, preset):
            accepted_serials = model.get_reported_objects().keys() - get_records_by_serial(stream, preset)
            masks += await asyncio.to_thread(model.drop_objects(accepted_serials).find_changed_regions, frame, layout)
    heat_map = explanation.heat_map
    for mask in masks:
        resized = cv2.resize(heat_map, mask.shape[::-1], interpolation=cv2.INTER_CUBIC)
        heat_map = np.maximum(resized, mask, dtype=np.float32)
    return Explanation(heat_map, [*explanation.boxes, *map(compute_box, masks)])
