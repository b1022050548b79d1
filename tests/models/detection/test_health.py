import io
from itertools import pairwise

import av
import numpy as np
import pytest

from tests.models.detection.streams import (
    HEIGHT,
    START_TIME,
    WIDTH,
    Stream,
    count_pending_images,
    draw_background,
    draw_clock,
    render_frames,
)
from typica_models.detection.health import StreamClock

ROOM = draw_background(0)


@pytest.mark.parametrize(("level", "noise_sigma"), [(0, 0), (255, 0), (16, 0.6)])
def test_a_blank_feed_is_reported_and_never_learned(stream, rng, level, noise_sigma):
    stream.send_images(render_frames(ROOM, 320, rng))
    blank = stream.send_images(
        draw_clock(render_frames(np.full_like(ROOM, level), 320, rng, noise_sigma=noise_sigma, has_people=False))
    )
    assert {(verdict.health, verdict.state) for verdict in blank[1:]} == {("blank", "atypical")}
    assert min(verdict.atypicality for verdict in blank) > 1
    assert {(verdict.health, verdict.state) for verdict in stream.send_images(render_frames(ROOM, 64, rng))} == {
        ("ok", "typical")
    }
    assert stream.transitions == []
    assert not any(320 <= position < 640 for position, _ in stream.confirmed_images)


def test_blank_images_inside_a_batch_make_it_atypical(stream, discs):
    stream.send_images(discs[:640])
    (verdict,) = stream.send_images(np.zeros((20, 32, 32, 3), np.uint8), discs[640:684], batch_size=64)
    assert (verdict.state, verdict.health) == ("atypical", "ok")


@pytest.mark.parametrize("frame", ["the last", "another"])
def test_a_frozen_feed_is_reported_and_never_learned(stream, discs, lines, frame):
    stream.send_images(discs[:640])
    frozen = stream.send_images(discs[[639] * 640] if frame == "the last" else lines[[0] * 640])
    assert {(verdict.health, verdict.state) for verdict in frozen[13:]} == {("frozen", "atypical")}
    assert stream.send_images(discs[640:800])[-1].state == "typical"
    assert stream.transitions == []
    assert not any(640 < position < 1280 for position, _ in stream.confirmed_images)


@pytest.mark.parametrize("health", ["blank", "frozen"])
def test_environment_zero_is_fitted_to_the_first_healthy_images(stream, discs, health):
    unhealthy_images = np.zeros((200, 32, 32, 3), np.uint8) if health == "blank" else discs[[0] * 500]
    assert stream.send_images(unhealthy_images)[-1].health == health
    assert stream.confirmed_images == []
    assert stream.send_images(discs[1:600])[-1].state == "typical"
    assert stream.transitions == []


@pytest.mark.parametrize("frame_rate", [5, 1 / 60])
def test_a_frozen_feed_is_detected_despite_a_drawn_clock(rng, frame_rate):
    stream, count = Stream(frame_rate=frame_rate), max(5, round(50 * frame_rate))
    stream.send_images(draw_clock(render_frames(ROOM, 100, rng)))
    last = stream.send_images(draw_clock(render_frames(ROOM, 1, rng).repeat(count, 0)))[-1]
    assert (last.health, last.health_since) == ("frozen", START_TIME + 101 / frame_rate)
    assert stream.send_images(render_frames(ROOM, 1, rng))[-1].health == "ok"


@pytest.mark.parametrize(("seconds", "alarm_count"), [(10, 0), (90, 1)])
def test_a_source_that_repeats_each_frame_is_slow_and_not_frozen(rng, seconds, alarm_count):
    stream = Stream(frame_rate=1)
    healths = [
        verdict.health for verdict in stream.send_images(render_frames(ROOM, 24, rng).repeat(seconds, 0), batch_size=5)
    ]
    assert sum(pair == ("ok", "frozen") for pair in pairwise(healths)) == alarm_count
    assert stream.transitions == []


def test_nothing_is_confirmed_from_before_a_long_outage(stream, discs):
    stream.send_images(discs[:650], np.zeros((1100, 1, 1, 1), np.uint8), batch_size=250)
    earliest_position = 1750 - count_pending_images(stream.tracker)
    assert all(
        span.start >= earliest_position
        for span in stream.send_images(discs[650:900], batch_size=250)[0].confirmed_spans
    )


@pytest.mark.parametrize("start", [StreamClock(), StreamClock(now_ms=1)], ids=["new", "migrated"])
@pytest.mark.parametrize("has_times", [False, True])
@pytest.mark.parametrize("count", [1, 16])
def test_a_long_interval_counts_only_when_repeated(start, has_times, count):
    clock, durations = start, []
    for hour in range(3):
        time, before = START_TIME + 3600 * hour, clock
        clock, readings_ms = clock.advance_time(1, [time], time) if has_times else clock.advance_time(count, None, time)
        durations.append((readings_ms[-1] - before.now_ms) / 1000)
    assert max(durations[:2]) < 2
    assert durations[2] == 3600


def transcode_h264(frames):
    file = io.BytesIO()
    with av.open(file, "w", format="mp4") as clip:
        video_stream = clip.add_stream(
            "libx264", rate=25, width=WIDTH, height=HEIGHT, options={"crf": "24", "threads": "1"}
        )
        for frame in frames:
            clip.mux(video_stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        clip.mux(video_stream.encode())
    file.seek(0)
    with av.open(file) as clip:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in clip.decode(video=0)])


@pytest.mark.parametrize("gain", [1, 0.1])
@pytest.mark.parametrize("codec", [np.asarray, transcode_h264])
def test_a_static_scene_is_healthy_by_day_and_night(stream, rng, gain, codec):
    verdicts = stream.send_images(
        codec(render_frames(ROOM, 600, rng, gain=gain, noise_sigma=1.5, has_people=False)), batch_size=8
    )
    assert {(verdict.health, verdict.state) for verdict in verdicts[1:]} == {("ok", "typical")}
