"""Sampling a live video: the rate, the cost of decoding, and the validity of each frame."""

import functools
from fractions import Fraction

import av
import numpy as np
import pytest
from av.video.frame import PictureType

from tests.client.cameras import INTRA_REFRESH_OPTIONS, render_textured_frame
from tests.client.media import create_flat_frame, write_video
from typica_client.sources import key_frames
from typica_client.sources.key_frames import KeyFrameSampler


def sample_packets(sampler, packets):
    return [item for packet in packets for item in sampler.process_packet(packet, float(packet.pts * packet.time_base))]


@pytest.fixture(scope="module")
def moving_bar_frames():
    first_frame = create_flat_frame(0) + np.uint8(np.arange(48) < 8)[:, None] * 200
    return [np.roll(first_frame, index, 1) for index in range(1500)]


@pytest.fixture(scope="module")
def encode_moving_bar(moving_bar_frames, tmp_path_factory):
    @functools.cache
    def encode_video(key_interval, b_frames):
        options = {"x264-params": f"keyint={key_interval}:scenecut=0:bframes={b_frames}:b-adapt=0"}
        return write_video(tmp_path_factory.mktemp("video") / "v.mp4", moving_bar_frames, rate=25, **options)

    return encode_video


class CountingDecoder:
    def __init__(self, decoder):
        self.name, self.flush_buffers, self._decoder = decoder.name, decoder.flush_buffers, decoder
        self.packet_count = self.frame_count = self.flags2 = 0

    def decode(self, packet):
        self._decoder.skip_frame = self.skip_frame
        if not self.packet_count:
            self._decoder.flags2 |= self.flags2
        frames = self._decoder.decode(packet)
        self.packet_count += 1
        self.frame_count += len(frames)
        return frames


@pytest.mark.parametrize("b_frames", [0, 2])
@pytest.mark.parametrize(
    ("key_interval", "fps", "max_packet_fraction"),
    [
        (25, 1, 0.04),
        (30, 1, 0.04),
        (5, 1, 0.04),
        (50, 0.5, 0.02),
        (50, 0.1, 0.01),
        (50, 1, 0.4),
        (9999, 1, 1),
        (25, 5, 0.9),
    ],
)
def test_key_frame_sampler_keeps_the_rate_and_limits_decoding(
    moving_bar_frames, encode_moving_bar, key_interval, fps, max_packet_fraction, b_frames
):
    """Each frame encodes its index, which exposes a frame that is decoded from the wrong reference."""
    frames = moving_bar_frames
    with av.open(encode_moving_bar(key_interval, b_frames)) as container:
        decoder = CountingDecoder(container.streams.video[0].codec_context)
        sampler = KeyFrameSampler(decoder, fps)
        packets = [packet for packet in container.demux() if packet.size]
        samples = sample_packets(sampler, packets)
    for frame, timestamp in samples:
        assert np.abs(frame.to_ndarray(format="rgb24").astype(int) - frames[round(25 * timestamp)]).mean() < 3
    intervals = np.diff([timestamp for _, timestamp in samples]) * fps
    assert len(samples) == pytest.approx(60 * fps, rel=0.2, abs=1)
    assert 0.35 < intervals.min() <= intervals.max() < 1.9
    assert decoder.packet_count <= max_packet_fraction * 1500 + b_frames * len(samples) + 40
    if (
        b_frames and key_interval * fps > 1.25 * 25
    ):  # frames between key frames are needed, but not all that precede them
        assert decoder.frame_count < 0.9 * decoder.packet_count


def test_h265_is_sampled_across_open_gops(tmp_path):
    frames = [np.roll(np.tile(np.uint8(np.arange(128) < 8)[:, None] * 200, (64, 1, 3)), n, 1) for n in range(300)]
    with av.open(tmp_path / "v.mp4", "w") as container:
        options = {"x265-params": "keyint=50:scenecut=0:open-gop=1:log-level=none:pools=none", "preset": "ultrafast"}
        stream = container.add_stream("libx265", 25, options, width=128, height=64)
        for pixels in [*frames, None]:
            container.mux(stream.encode(None if pixels is None else av.VideoFrame.from_ndarray(pixels, "rgb24")))
    with av.open(tmp_path / "v.mp4") as container:
        sampler = KeyFrameSampler(container.streams.video[0].codec_context, 1)
        packets = [packet for packet in container.demux() if packet.size]
        samples = sample_packets(sampler, packets)
    assert len(samples) == 12
    for frame, timestamp in samples:
        assert np.abs(frame.to_ndarray(format="rgb24").astype(int) - frames[round(25 * timestamp)]).mean() < 3


def sample_encoded_frames(path, codec, options, frames, rate, fps, first_index=0, key_indices=()):
    """Returns the timestamps that are sampled from packet `first_index` on, and asserts that each frame is right."""
    with av.open(path, "w") as container:
        stream = container.add_stream(codec, rate, options, width=frames[0].shape[1], height=frames[0].shape[0])
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24").reformat(format="yuv420p")
            frame.pts, frame.time_base = index, Fraction(1, rate)
            frame.pict_type = PictureType.I if index in key_indices else PictureType.NONE
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    with av.open(path) as container:
        sampler = KeyFrameSampler(container.streams.video[0].codec_context, fps)
        samples = sample_packets(sampler, [packet for packet in container.demux() if packet.size][first_index:])
    for frame, timestamp in samples:
        assert frame.time == pytest.approx(timestamp)
        assert np.abs(frame.to_ndarray(format="rgb24").astype(int) - frames[round(rate * timestamp)]).mean() < 5
    return np.array([timestamp for _, timestamp in samples])


@pytest.mark.parametrize("seed", range(6))
def test_dynamic_gop_keeps_the_rate(tmp_path, moving_bar_frames, seed):
    """A smart codec sends key frames often while the scene moves, and rarely while it is still."""
    intervals = np.random.default_rng(seed).choice([10, 25, 25, 50, 200, 300], 150)
    options = {"preset": "ultrafast", "crf": "4", "x264-params": "keyint=9999:min-keyint=1:scenecut=0"}
    key_indices = set(np.cumsum(intervals).tolist())
    timestamps = sample_encoded_frames(tmp_path / "v.mp4", "libx264", options, moving_bar_frames, 25, 1, 0, key_indices)
    assert len(timestamps) == pytest.approx(60, rel=0.1)
    assert np.diff(timestamps).max() < 2


@pytest.mark.parametrize("first_index", [0, 15])
@pytest.mark.parametrize("codec", list(INTRA_REFRESH_OPTIONS))
def test_intra_refresh_gives_only_refreshed_frames_at_the_rate(tmp_path, codec, first_index):
    frames = list(map(render_textured_frame, range(400)))
    timestamps = sample_encoded_frames(
        tmp_path / "v.mkv", codec, INTRA_REFRESH_OPTIONS[codec], frames, 10, 1, first_index
    )
    assert np.sum(timestamps >= 25) == pytest.approx(15, abs=1)


def test_long_h265_gop_gives_no_frame_before_its_key_frame(tmp_path, monkeypatch):
    monkeypatch.setattr(key_frames, "INTRA_REFRESH_SECONDS", 2)
    options = {"preset": "ultrafast", "x265-params": "keyint=80:bframes=0:scenecut=0:log-level=none:pools=none"}
    frames = list(map(render_textured_frame, range(110)))
    timestamps = sample_encoded_frames(tmp_path / "v.mkv", "libx265", options, frames, 10, 1, first_index=5)
    assert 8 <= timestamps[0] <= 9
