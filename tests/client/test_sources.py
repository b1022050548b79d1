"""Directories, array files and videos, read into batches."""

import os
import threading
from contextlib import closing

import av
import numpy as np
import pytest

from tests.client.media import create_files, create_flat_frame, open_source, send_response, serve_http, write_video
from typica_client import TypicaError, scenes
from typica_client.sources import frame_queue

DAY = scenes.draw("day", 1)[0]


def read_frames(source):
    return [frame for batch in source.read_batches() for frame in batch.images]


def test_directory_is_read_in_natural_order_with_labels(tmp_path):
    images = ["cat/2.jpg", "cat/10.JPG", "Dog 2/a.png", "dog 10/a.heic"]
    create_files(tmp_path, *reversed(images), "cat/notes.txt", "cat/._2.jpg", ".cache/thumbnail.png")
    create_files(tmp_path, "cat/@eaDir/2.jpg/SYNOPHOTO_THUMB_M.jpg", "#recycle/old.jpg", "__MACOSX/cat/2.jpg")
    (tmp_path / "cat/loop").symlink_to(tmp_path)
    source = open_source(tmp_path, batch_size=3, folder_labels=True)
    batches = list(source.read_batches())
    assert [batch.ids for batch in batches] == [images[:3], images[3:]]
    assert [batch.labels for batch in batches] == [["cat", "cat", "Dog 2"], ["dog 10"]]
    assert (source.expected_count, source.skipped_count) == (4, 2)


def test_listed_files_share_batches_and_keep_their_order(tmp_path):
    create_files(tmp_path, "b.png", "a.png")
    (batch,) = open_source(tmp_path / "b.png", tmp_path / "a.png").read_batches()
    assert ([path.name for path in batch.images], batch.labels) == (["b.png", "a.png"], None)


def test_batch_ends_at_the_byte_limit(tmp_path):
    create_files(tmp_path, *(f"{n}.png" for n in range(5)))
    assert [len(batch.ids) for batch in open_source(tmp_path, batch_bytes=9).read_batches()] == [2, 2, 1]


def test_non_utf8_file_name_gives_a_valid_id(tmp_path):
    create_files(tmp_path, os.fsdecode(b"caf\xe9.png"))
    assert next(open_source(tmp_path).read_batches()).ids == ["caf\ufffd.png"]


def test_array_files_are_split_into_batches(tmp_path):
    images = np.arange(5 * 36, dtype=np.uint8).reshape(5, 6, 6)
    np.save(tmp_path / "a.npy", images)
    np.savez(tmp_path / "b.npz", x=images, y=np.arange(5))
    np.savez(tmp_path / "c.npz", images)
    assert np.array_equal(read_frames(open_source(tmp_path / "a.npy", batch_size=2)), images)
    assert np.array_equal(read_frames(open_source(tmp_path / "c.npz")), images)
    last_batch = list(open_source(tmp_path / "b.npz", batch_size=3, images_key="x", labels_key="y").read_batches())[-1]
    assert (last_batch.ids, last_batch.labels.tolist()) == (["b.npz#3", "b.npz#4"], [3, 4])
    (single,) = open_source(tmp_path / "a.npy", layout="CHW").read_batches()
    assert (single.images.shape, single.layout) == ((1, 5, 6, 6), "NCHW")


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("missing", "no such file"),
        ("empty", "contains no image files"),
        ("notes.txt", "video"),
        ("broken.mp4", "cannot open .* as a video"),
        ("broken.npy", "damaged"),
        ("broken.npz", "damaged"),
        ("objects.npz", "not a NumPy file of numbers"),
        ("split.npz", "choose one of x_train, y_train with --images-key"),
        ("short.npz", r"2 images, but labels of shape \(1,\)"),
        ("flat.npy", "--layout"),
    ],
)
def test_invalid_source_raises_before_anything_is_sent(tmp_path, name, message):
    (tmp_path / "empty").mkdir()
    (tmp_path / "notes.txt").write_text("Some notes.\n" * 500)
    create_files(tmp_path, "broken.mp4", "broken.npy", "broken.npz")
    np.savez(tmp_path / "objects.npz", images=np.array([{}]))
    np.savez(tmp_path / "split.npz", x_train=[DAY], y_train=[1])
    np.savez(tmp_path / "short.npz", images=[DAY, DAY], labels=[1])
    np.save(tmp_path / "flat.npy", np.zeros((3, 784)))
    with pytest.raises(TypicaError, match=message):
        open_source(tmp_path / name)


@pytest.mark.parametrize(
    ("fps", "expected_indices"), [(None, range(30)), (50, range(30)), (2, range(0, 30, 5)), (0.5, [0, 20])]
)
def test_video_is_sampled_by_its_timestamps(tmp_path, fps, expected_indices):
    source = open_source(
        write_video(tmp_path / "v.mp4", [create_flat_frame(8 * n) for n in range(30)]), fps=fps, batch_size=7
    )
    batches = list(source.read_batches())
    assert [image_id for batch in batches for image_id in batch.ids] == [
        f"v.mp4@{n / 10:.3f}s" for n in expected_indices
    ]
    assert [round(frame.mean() / 8) for batch in batches for frame in batch.images] == list(expected_indices)
    assert source.expected_count == len(expected_indices)


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_video_rotation_is_applied(tmp_path, rotation):
    path = write_video(tmp_path / "v.mp4", [np.rot90(DAY, -rotation // 90)], rotation=rotation)
    assert np.abs(read_frames(open_source(path))[0].astype(int) - DAY).mean() < 6


def test_video_is_downscaled_with_its_aspect_ratio_and_colour_space(tmp_path):
    green = np.full((64, 64, 3), (30, 200, 60), np.uint8)
    (frame,) = read_frames(
        open_source(write_video(tmp_path / "v.mp4", [green], pixel_aspect=2, colour_space=1), max_side=32)
    )
    assert frame.shape == (16, 32, 3)
    assert np.abs(frame.astype(int) - green[0, 0]).max() <= 4


def test_video_at_a_url_is_finite(tmp_path):
    content = write_video(tmp_path / "v.mkv", [DAY] * 5).read_bytes()
    with serve_http(lambda request: send_response(request, 200, content)) as address:
        assert len(read_frames(open_source(f"http://{address}/v.mkv"))) == 5


def test_closing_a_video_early_stops_its_decoder(tmp_path, monkeypatch):
    monkeypatch.setattr(frame_queue, "MAX_FRAMES", 2)
    threads_before = set(threading.enumerate())
    with closing(
        open_source(write_video(tmp_path / "v.mp4", [create_flat_frame(0)] * 50), batch_size=1).read_batches()
    ) as batches:
        next(batches)
    assert set(threading.enumerate()) <= threads_before


@pytest.mark.parametrize(
    ("format", "channels"), [("gray16le", 1), ("gray10le", 1), ("yuv420p10le", 3), ("gbrp12le", 3)]
)
@pytest.mark.parametrize("side", [192, 24])
def test_high_bit_depth_video_keeps_its_precision(tmp_path, format, channels, side):
    levels = range(7680, 7680 + 4 * 128, 128)
    with av.open(tmp_path / "v.mkv", "w") as container:
        stream = container.add_stream("ffv1", rate=10, width=48, height=32, pix_fmt=format)
        for level in levels:
            frame = av.VideoFrame.from_ndarray(np.full((32, 48), level, np.uint16), "gray16le")
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    frames = np.array(read_frames(open_source(tmp_path / "v.mkv", max_side=side)))
    assert (frames.dtype, frames.shape[3]) == (np.uint16, channels)
    assert (np.diff(frames.mean((1, 2, 3))) > 50).all()
    assert frames.mean((1, 2, 3)) == pytest.approx(levels, abs=0 if format == "gray16le" else 100)
