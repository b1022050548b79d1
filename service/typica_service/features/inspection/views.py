"""Passes frames through the backbone, each cropped as the memory bank that scores it requires."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from typica_models.images import Pixels, Polygons
from typica_models.inspection import InspectionResult, MemoryBank, PatchFeatures
from typica_models.inspection.part_window import PartView, PartWindow, create_view, rank_windows
from typica_service.inference.backbone_passes import PatchConsumer, map_patch_features
from typica_service.inference.scheduler import InferenceScheduler, Operation, Requester

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone

FRAMES_PER_WORK_ITEM = 8

type ViewResult[Extra] = tuple[InspectionResult, Extra]
type BatchScorer[Extra] = Callable[[PatchFeatures, Mapping[int, MemoryBank]], Sequence[ViewResult[Extra]]]


class NoVisiblePatchError(Exception):
    """`ignore` covers every patch of an image, which must not pass uninspected."""


@dataclass(frozen=True)
class ViewRunner:
    scheduler: InferenceScheduler
    requester: Requester
    backbone: Backbone
    resolution: int
    ignore: Polygons

    async def map_views[Result](self, views: Sequence[PartView], consumer: PatchConsumer[Result]) -> list[Result]:
        """Returns the result of `consumer` for each of `views`. Only views with equal polygons can share a pass."""
        groups: defaultdict[Polygons, list[int]] = defaultdict(list)
        for index, view in enumerate(views):
            groups[view.ignore].append(index)

        async def map_group(ignore: Polygons, indices: list[int]) -> list[tuple[int, Result]]:
            images = [views[index].pixels for index in indices]
            results = await map_patch_features(self.scheduler, self.requester, self.backbone, images, ignore, consumer)
            return list(zip(indices, results, strict=True))

        group_results = await asyncio.gather(*(map_group(*group) for group in groups.items()))
        results = dict(pair for pairs in group_results for pair in pairs)
        return [results[index] for index in range(len(views))]

    async def score_frames[Extra](
        self, frames: Sequence[Pixels], banks: Mapping[int, MemoryBank], score_batch: BatchScorer[Extra], key: object
    ) -> list[ViewResult[Extra]]:
        """Returns each frame's result from `score_batch`, which is given the banks that share one window.

        A frame takes a further pass, in its next likely window, only while it scores 1 or more and matches no taught
        defect. Its lowest score counts. `key` identifies `score_batch`, as in `PatchConsumer`.
        """
        banks_by_window: defaultdict[PartWindow | None, dict[int, MemoryBank]] = defaultdict(dict)
        for id, bank in banks.items():
            banks_by_window[bank.window][id] = bank
        windows = list(banks_by_window)
        candidates = [windows] * len(frames)
        if len(windows) > 1:
            candidates = await self._map_frames(frames, lambda frame: rank_windows(frame, windows, self.ignore))

        best: dict[int, ViewResult[Extra]] = {}
        pending, rank = list(range(len(frames))), 0
        while pending:
            for window in dict.fromkeys(candidates[index][rank] for index in pending):
                indices = [index for index in pending if candidates[index][rank] == window]
                selected = [frames[index] for index in indices]
                results = await self._score_in_window(selected, window, banks_by_window[window], score_batch, key)
                for index, result in zip(indices, results, strict=True):
                    if index not in best or result[0].score < best[index][0].score:
                        best[index] = result
            rank += 1
            pending = [index for index in pending if rank < len(candidates[index]) and not _is_final(best[index][0])]
        return [best[index] for index in range(len(frames))]

    async def _score_in_window[Extra](
        self,
        frames: Sequence[Pixels],
        window: PartWindow | None,
        banks: Mapping[int, MemoryBank],
        score_batch: BatchScorer[Extra],
        key: object,
    ) -> list[ViewResult[Extra]]:
        def score_features(features: PatchFeatures) -> Sequence[ViewResult[Extra] | None]:
            # Raising here would fail the other requests that share this batch.
            return score_batch(features, banks) if features.mask.any() else [None] * len(features.vectors)

        views = await self._map_frames(frames, lambda frame: create_view(frame, window, self.resolution, self.ignore))
        results = await self.map_views(views, PatchConsumer(score_features, (key, window)))
        located = []
        for view, result in zip(views, results, strict=True):
            if result is None:
                raise NoVisiblePatchError
            located.append((result[0]._replace(view_box=view.box), result[1]))
        return located

    async def _map_frames[Output](self, frames: Sequence[Pixels], function: Callable[[Pixels], Output]) -> list[Output]:
        operation = Operation[Pixels, Output](lambda batch: list(map(function, batch)), "cpu", FRAMES_PER_WORK_ITEM)
        return await self.scheduler.map_inputs(self.requester, operation, frames)


def _is_final(result: InspectionResult) -> bool:
    return result.score < 1 or result.similar_label is not None
