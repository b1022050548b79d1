"""When an environment's training jobs are due."""

import pytest

from typica_client.stream_options import StreamOptions
from typica_service.features.training.environment_trainer import INTERIM_JOB_EFFORT, EnvironmentTrainer
from typica_service.storage.keys import StreamKeys
from typica_service.storage.records.environments import Environment, Reservoir
from typica_service.storage.records.streams import IngestState, StreamConfig
from typica_service.storage.records.timeline import LatestVerdict
from typica_service.storage.records.training import EnvironmentProgress, ModelSnapshot, TrainingState
from typica_service.storage.stream import Stream

NOW = 1000.0


def list_due_jobs(
    image_count,
    learned_count,
    *,
    prior_count=0,
    had_full_effort=True,
    is_current=True,
    idle_seconds=5.0,
    now=NOW,
    status="normal",
):
    """Returns `(effort, releases_images)` of each job that is due at `now`, for one reservoir of capacity 10,000."""
    last_arrival_time = now - idle_seconds
    reservoir = Reservoir(1, 900, 2900, last_arrival_time, prior_count, 10_000, image_count)
    progress = EnvironmentProgress(learned_count, had_full_effort)
    stream = Stream(
        "id",
        StreamKeys("id"),
        StreamConfig("name", StreamOptions()),
        ingest=IngestState(1, image_count, last_arrival_time),
        latest=LatestVerdict(1, 0 if is_current else 1),
        training=TrainingState((ModelSnapshot(1, 0),), progress={0: progress}),
        environments={0: Environment(0, 0, 0, status, reservoir=reservoir)},
    )
    jobs = EnvironmentTrainer().schedule_jobs(stream, now)
    return [(job.effort, job.releases_images) for job in jobs if job.due_at <= now]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        ({"image_count": 1600, "learned_count": 1000}, [(1, False)]),
        ({"image_count": 1600, "learned_count": 1000, "idle_seconds": 0}, []),
        ({"image_count": 2000, "learned_count": 1000, "idle_seconds": 0}, [(INTERIM_JOB_EFFORT, False)]),
        ({"image_count": 1000, "learned_count": 1000, "had_full_effort": False}, [(1, False)]),
        ({"image_count": 1100, "learned_count": 1000}, []),
        ({"image_count": 1600, "learned_count": 1000, "is_current": False}, [(1, True)]),
        ({"image_count": 1100, "learned_count": 1000, "is_current": False}, [(0, True)]),
        ({"image_count": 100, "prior_count": 1000, "learned_count": 1000, "is_current": False}, []),
        ({"image_count": 10_000, "learned_count": 9000, "idle_seconds": 0}, [(1, True)]),
        ({"image_count": 10, "prior_count": 1000, "learned_count": 1000, "now": 2000}, [(1, True)]),
        ({"image_count": 1600, "learned_count": 0, "now": 3000}, []),
        ({"image_count": 1600, "learned_count": 0, "status": "fault"}, []),
    ],
)
def test_due_jobs_follow_from_the_stream_state(state, expected):
    assert list_due_jobs(**state) == expected


def test_a_slow_camera_needs_few_jobs():
    learned_count, job_count = 1, 0
    for image_count in range(2, 10_001):
        if list_due_jobs(image_count, learned_count):
            learned_count, job_count = image_count, job_count + 1
    assert learned_count == 10_000
    assert job_count < 25
