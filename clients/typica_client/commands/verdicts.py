"""The verdicts of `typica check`: on each image, and on the set as a whole."""

import copy
import heapq
import random
from collections.abc import Sequence
from typing import NamedTuple

from typica_client.batch_sender import BatchSender
from typica_client.client import Client
from typica_client.replies import JudgementReply, PartVerdict, Prediction
from typica_client.sources.base import Batch

MIN_SET_SIZE = 8  # fewer images have only their individual verdicts
MAX_SAMPLE_SIZE, MAX_SAMPLE_BYTES = 512, 120 << 20
MAX_INSPECTED_SAMPLE_SIZE = 128  # under `inspect`, the server runs the backbone on the sample again


class SampledImage(NamedTuple):
    priority: float
    row: Batch
    environment: int


class SetResult(NamedTuple):
    verdict: PartVerdict
    atypicality: float | None
    environment: int | None
    image_count: int


class VerdictJudge:
    """Gives each image its verdict, and keeps a uniform random sample of the images for the verdict on the set.

    A shift of the whole set can leave every image under the threshold. The set is not tested batch by batch, since
    consecutive files are often of one class, and so differ from their reference even if the set does not.
    """

    def __init__(self, client: Client, expected_id: int | None) -> None:
        options = client.summary().options
        self.environments = {environment.id: environment for environment in client.environments()}
        self.threshold = options.threshold
        self._client = client
        self._expected_id = options.expect if expected_id is None else expected_id
        self._max_sample_size = MAX_INSPECTED_SAMPLE_SIZE if options.inspect else MAX_SAMPLE_SIZE
        self._sample: list[SampledImage] = []  # a min-heap of the images with the highest random priorities
        self._sample_bytes = 0
        self._min_priority = 0.0
        self._random = random.Random(0)

    def judge_image(self, row: Batch, prediction: Prediction) -> PartVerdict:
        """`row` is a batch of one image."""
        if (priority := self._random.random()) > self._min_priority:
            # Without the copy, a row of an array would keep its whole batch in memory.
            self._add_to_sample(SampledImage(priority, copy.deepcopy(row), prediction.environment))
        if prediction.verdict:
            return prediction.verdict
        return "fail" if prediction.score >= self.threshold else self._get_environment_verdict(prediction.environment)

    def judge_set(self) -> list[SetResult]:
        """Returns one result, or one for each environment if the set is a mixture of several."""
        sample = sorted(self._sample)
        environment_ids = sorted({item.environment for item in sample})
        results = self._judge_sample(sample)
        if len(environment_ids) == 1 or all(result.environment is not None for result in results):
            return results
        groups = ([item for item in sample if item.environment == index] for index in environment_ids)
        return [result for group in groups for result in self._judge_sample(group)]

    def send_request(self, batch: Batch) -> JudgementReply:
        return self._client.judge(**batch.get_inputs(), expect=self._expected_id)

    def _add_to_sample(self, item: SampledImage) -> None:
        heapq.heappush(self._sample, item)
        self._sample_bytes += sum(item.row.count_row_bytes())
        while len(self._sample) > self._max_sample_size or (
            self._sample_bytes > MAX_SAMPLE_BYTES and len(self._sample) > MIN_SET_SIZE
        ):
            evicted = heapq.heappop(self._sample)
            self._sample_bytes -= sum(evicted.row.count_row_bytes())
            self._min_priority = evicted.priority

    def _judge_sample(self, sample: Sequence[SampledImage]) -> list[SetResult]:
        """`sample` is in random order, so the prefix that fits the server's size limit is a random sample too."""
        if len(sample) < MIN_SET_SIZE:
            return []
        batch = _concatenate_rows([item.row for item in sample])
        for part, reply in BatchSender(self.send_request).send_batch(batch):
            if reply.environment is not None:
                verdict = self._get_environment_verdict(reply.environment)
            else:
                verdict = "unknown" if reply.atypicality is None else "fail"
            return [SetResult(verdict, reply.atypicality, reply.environment, len(part.ids))]
        return [SetResult("unknown", None, None, 0)]

    def _get_environment_verdict(self, environment_id: int) -> PartVerdict:
        """Returns the verdict for images that fit `environment_id`, which must be normal or expected to pass them."""
        environment = self.environments.get(environment_id)
        status = environment.status if environment else "unreviewed"
        if status == "fault":
            return "fail"
        return "pass" if status == "normal" or environment_id == self._expected_id else "unknown"


def _concatenate_rows(rows: Sequence[Batch]) -> Batch:
    return Batch(
        [image for row in rows for image in row.images],
        [image_id for row in rows for image_id in row.ids],
        layout=rows[0].layout if len({row.layout for row in rows}) == 1 else None,
        embeddings=[row.embeddings[0] for row in rows if row.embeddings is not None] or None,
    )
