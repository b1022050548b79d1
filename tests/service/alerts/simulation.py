"""A stream that runs the real tracker and timeline in memory, with no server."""

import numpy as np

from tests.models.detection.streams import DESCRIPTOR, START_TIME, render_frames
from typica_models.detection import FeatureBatch, Tracker
from typica_service.domain.options import StreamOptions
from typica_service.domain.structs import replace
from typica_service.features.alerts.frame_views import list_frame_views
from typica_service.features.alerts.outbox import release_notices
from typica_service.features.environments.review import edit_environment
from typica_service.features.environments.tracker_options import build_tracker_options
from typica_service.features.streams.options import set_options
from typica_service.features.timeline.replies import ImageScores
from typica_service.features.timeline.staleness import record_arrival
from typica_service.features.timeline.verdicts import record_verdict
from typica_service.storage.records.base import PackedArray
from typica_service.storage.records.batches import StoredBatch
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction


def create_transaction(name="gate", **options):
    return Transaction(replace(Stream.create_empty(name, "uid", StreamOptions(**options)), tracker=Tracker()))


def list_notices(transaction):
    """Releases the held notices, and returns the topics of all."""
    release_notices(transaction, [], 0)
    return [notice.topic for notice in transaction.stream.outbox.notices]


class SimulatedStream:
    """Its images are live, and `interval` seconds apart."""

    def __init__(self, interval=10.0, max_environments=256, batch_size=4, **options):
        self.transaction, self.rng = create_transaction(**options), np.random.default_rng(0)
        self.interval, self.max_environments, self.batch_size = interval, max_environments, batch_size
        self.replies, self.frame_views = [], []

    def send_view(self, background, count=16, **rendering):
        """Returns the kinds that are firing afterwards."""
        return self.send_images(render_frames(background, count, self.rng, has_people=False, **rendering))

    def send_images(self, images):
        """Returns the kinds that are firing afterwards."""
        for start in range(0, len(images), self.batch_size):
            self._send_batch(images[start : start + self.batch_size])
        return self.firing_kinds

    def edit_environment(self, environment, **changes):
        edit_environment(self.transaction, environment, **changes)
        return self.firing_kinds

    def set_options(self, **changes):
        set_options(self.transaction, changes)
        return self.firing_kinds

    @property
    def stream(self):
        return self.transaction.stream

    @property
    def firing_kinds(self):
        return set(self.stream.alerts.firing)

    @property
    def notices(self):
        return list_notices(self.transaction)

    def _send_batch(self, images):
        transaction, stream = self.transaction, self.stream
        position, batch_id = stream.ingest.image_count, stream.ingest.batch_count + 1
        times = START_TIME + self.interval * (position + np.arange(len(images)))
        now = float(times[0])
        record_arrival(transaction, batch_id, now, now)
        transaction.update_parts(
            ingest=replace(self.stream.ingest, batch_count=batch_id, image_count=position + len(images))
        )
        options = build_tracker_options(stream, self.max_environments, images_are_parts=stream.options.inspect)
        features = FeatureBatch(DESCRIPTOR.describe_images(images).rows, list(images))
        tracker, verdict = stream.tracker.step(features, times, now, options)
        transaction.update_parts(tracker=tracker)
        batch = StoredBatch(batch_id, position, len(images), now, capture_times=PackedArray.from_numpy(times))
        scores = ImageScores.from_predictions(verdict.predictions)
        self.replies.append(record_verdict(transaction, verdict, scores, batch, features, None))
        self.frame_views += list_frame_views(self.stream, verdict)
