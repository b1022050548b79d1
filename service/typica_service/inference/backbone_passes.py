"""Forward passes of pretrained networks, as work items of the scheduler: one image each on a CPU, batches on a GPU."""

from collections.abc import Callable, Hashable, Sequence
from itertools import groupby
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from typica_models.backbones.network import Embeddings
from typica_models.images import Frames, Pixels, Polygons, mask_frames
from typica_models.inspection import PatchFeatures, extract_patch_features
from typica_models.inspection.patches import split_into_batches
from typica_service.inference.scheduler import InferenceScheduler, Operation, Requester

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone


class PatchConsumer[Result](NamedTuple):
    """Turns the patch features of a batch, still on the device, into one result for each image."""

    consume: Callable[[PatchFeatures], Sequence[Result]]
    key: Hashable  # consumers with equal keys are interchangeable, so their images share one call


async def embed_frames(
    scheduler: InferenceScheduler, requester: Requester, backbone: Backbone, frames: Frames, ignore: Polygons
) -> Embeddings:
    def embed_batch(inputs: list[tuple[Pixels, Polygons]]) -> list[Embeddings]:
        pooled, unit = backbone.embed_batch([mask_frames([frame], polygons)[0] for frame, polygons in inputs])
        return list(map(Embeddings, pooled, unit, strict=True))

    operation = Operation(embed_batch, backbone.device, backbone.get_batch_size(backbone.size), ("embed", backbone))
    rows = await scheduler.map_inputs(requester, operation, [(frame, ignore) for frame in frames])
    return Embeddings(*(np.stack(column) for column in zip(*rows, strict=True)))


async def map_patch_features[Result](
    scheduler: InferenceScheduler,
    requester: Requester,
    backbone: Backbone,
    images: Sequence[Pixels],
    ignore: Polygons,
    consumer: PatchConsumer[Result],
) -> list[Result]:
    """Returns the result of `consumer` for each of `images`, which come from `create_view`."""

    def process_batch(inputs: list[tuple[Pixels, PatchConsumer[Result]]]) -> list[Result]:
        results: list[Result] = []
        for batch in split_into_batches(backbone, [image for image, _ in inputs]):
            features = extract_patch_features(backbone, batch, ignore)
            consumers = [consumer for _, consumer in inputs[len(results) : len(results) + len(batch)]]
            for _, group in groupby(enumerate(consumers), lambda item: item[1].key):
                (start, first_consumer), *others = group
                results += first_consumer.consume(features.select_images(slice(start, start + 1 + len(others))))
        return results

    if not images:
        return []
    max_batch_size = backbone.get_batch_size((images[0].shape[0], images[0].shape[1]))
    operation = Operation(process_batch, backbone.device, max_batch_size, ("patches", backbone, ignore))
    return await scheduler.map_inputs(requester, operation, [(image, consumer) for image in images])
