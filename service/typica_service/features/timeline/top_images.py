"""The highest-scoring images that an event names."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from typica_client.replies import ScoredImage
from typica_service.storage.records.batches import StoredReply

TOP_IMAGE_COUNT = 5


def find_top_images(reply: StoredReply, scores: NDArray[np.float32], first_index: int = 0) -> list[ScoredImage]:
    """`scores` belong to the images of `reply` from `first_index` on."""
    offsets = np.argsort(-scores)[:TOP_IMAGE_COUNT].tolist()
    first_position = reply.start_position + first_index
    return identify_images([reply], [(first_position + offset, float(scores[offset])) for offset in offsets])


def identify_images(replies: Sequence[StoredReply], scored_positions: Sequence[tuple[int, float]]) -> list[ScoredImage]:
    """Looks up the batch and the id of each (position, score). A position that no reply covers is left out."""
    return [
        ScoredImage(
            id=reply.image_ids[index] if reply.image_ids else None,
            batch_id=str(reply.batch_id),
            index=index,
            score=float(score),
        )
        for position, score in scored_positions
        for reply in replies
        if 0 <= (index := position - reply.start_position) < reply.image_count
    ]
