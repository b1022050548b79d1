"""Capture times from EXIF, names and videos."""

import logging
import os
import time
from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from tests.client.media import create_files, create_flat_frame, open_source, write_video
from typica_client import TypicaError
from typica_client.request_bodies import parse_timestamps
from typica_client.sources import SourceOptions, StreamInfo, open_sources
from typica_client.sources.date_parsing import parse_name_dates

ROME = ZoneInfo("Europe/Rome")


@pytest.fixture(autouse=True)
def capture_logs(caplog):
    caplog.set_level(logging.INFO, "typica_client")


def read_times(*sources):
    """Returns each image's id, with its time in UTC."""
    batches = [batch for source in sources for batch in source.read_batches()]
    pairs = [pair for batch in batches for pair in zip(batch.ids, batch.times, strict=True)]
    return [
        (image_id, datetime.fromtimestamp(seconds, UTC).replace(tzinfo=None).isoformat()) for image_id, seconds in pairs
    ]


def write_photo(path, date_time, **tags):
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.Exif).update(
        {ExifTags.Base[name]: value for name, value in {"DateTimeOriginal": date_time, **tags}.items()}
    )
    Image.fromarray(create_flat_frame(9)).save(path, exif=exif.tobytes())


@pytest.mark.parametrize(
    ("name", "date_time"),
    [
        ("20230613T031146.jpg", "2023-06-13T03:11:46"),
        ("cam2_20230613031146.jpg", "2023-06-13T03:11:46"),
        ("192.0.2.64_01_20230613031146250_TIMING.jpg", "2023-06-13T03:11:46.250000"),
        ("PXL_20230613_031146250.jpg", "2023-06-13T03:11:46.250000"),
        ("2023-06-13_03-11-46-0100.jpg", "2023-06-13T03:11:46"),
        ("2023-06-13 0311.jpg", "2023-06-13T03:11:00"),
        ("2023-06-13_03h11m46s.jpg", "2023-06-13T03:11:46"),
        ("gate/2023/06/13/03/11/46.jpg", None),
        ("gate/2023/06/13/031146.jpg", "2023-06-13T03:11:46"),
        ("Screenshot 2023-06-13 at 3.11.46\u202fPM.png", "2023-06-13T15:11:46"),
        ("2023-06-13T03:11:46.5Z.jpg", "2023-06-13T03:11:46.500000+00:00"),
        ("20230613T031146-0500.jpg", "2023-06-13T03:11:46-05:00"),
        ("2023-06-13_03-11-46_UTC.jpg", "2023-06-13T03:11:46+00:00"),
        ("13.06.2023 03.11.46.jpg", "2023-06-13T03:11:46"),
        ("6-13-2023_031146.jpg", "2023-06-13T03:11:46"),
        ("1686625906.jpg", "2023-06-13T03:11:46+00:00"),
        ("frame_1686625906250.jpg", "2023-06-13T03:11:46.250000+00:00"),
        ("1000268201_693b08cb0e.jpg", None),
        ("20230613_0075.jpg", None),
        ("000000139.jpg", None),
        ("ILSVRC2012_val_00010203.JPEG", None),
    ],
)
def test_date_is_parsed_from_a_name(name, date_time):
    (parsed,) = parse_name_dates([name], None, 1)
    assert (parsed and parsed.isoformat()) == date_time


@settings(max_examples=100, derandomize=True, deadline=None)
@given(
    st.datetimes(datetime(1995, 1, 1), datetime(2090, 1, 1)),
    st.sampled_from(["%Y%m%d", "%Y-%m-%d", "%Y_%m_%d", "%Y/%m/%d", "%d.%m.%Y", "%d-%m-%Y"]),
    st.sampled_from(["T", "_", " ", "-", "/"]),
    st.sampled_from(["%H%M%S", "%H-%M-%S", "%H.%M.%S", "%H:%M:%S"]),
    st.sampled_from(["", "IMG_", "cam 12 - "]),
)
def test_common_date_formats_round_trip(date_time, date, separator, clock, prefix):
    assert parse_name_dates([f"{prefix}{date_time:{date}{separator}{clock}}.jpg"], "dmy", 1) == [
        date_time.replace(microsecond=0)
    ]


def test_ambiguous_date_order_raises(tmp_path):
    create_files(tmp_path, "01-02-2024_120000.jpg", "02-01-2024_120000.jpg")
    with pytest.raises(TypicaError, match=r"01-02-2024_120000\.jpg is ambiguous.*--date-order"):
        open_source(tmp_path)
    assert read_times(open_source(tmp_path, date_order="mdy", timezone=UTC))[0] == (
        "01-02-2024_120000.jpg",
        "2024-01-02T12:00:00",
    )
    assert next(open_source(tmp_path, times="none").read_batches()).times is None
    create_files(tmp_path, "13-01-2024_120000.jpg")
    assert [date_time[:10] for _, date_time in read_times(open_source(tmp_path, timezone=UTC))] == [
        "2024-01-02",
        "2024-01-13",
        "2024-02-01",
    ]


def test_assumed_timezone_and_missing_dates_are_logged(tmp_path, caplog):
    create_files(tmp_path, "20230613T031146.jpg", "20230613T040000.jpg", "latest.jpg")
    assert next(open_source(tmp_path).read_batches()).times[0] == datetime(2023, 6, 13, 3, 11, 46).timestamp()
    assert "no time zone, read in this machine's" in caplog.text
    assert [date_time[11:] for _, date_time in read_times(open_source(tmp_path, timezone=ROME))] == [
        "01:11:46",
        "02:00:00",
        "02:00:00",
    ]
    assert "file names, read as Europe/Rome; 1 without a date" in caplog.text


def test_counter_after_a_date_is_not_parsed_as_a_time(tmp_path, caplog):
    create_files(tmp_path, "20230613_0001.jpg", "20230613_0075.jpg")
    assert {date_time for _, date_time in read_times(open_source(tmp_path, timezone=UTC))} == {"2023-06-13T00:00:00"}
    assert "at midnight" in caplog.text


def test_undated_files_use_arrival_unless_a_time_source_is_set(tmp_path, caplog):
    create_files(tmp_path, "a.jpg", "b.jpg", "20230613T031146.jpg")
    assert next(open_source(tmp_path).read_batches()).times is None
    assert "dated by arrival" in caplog.text
    os.utime(tmp_path / "b.jpg", (0, 1e9))
    assert read_times(open_source(tmp_path, times="modified"))[0] == ("b.jpg", "2001-09-09T01:46:40")
    with pytest.raises(TypicaError, match="cannot be dated by EXIF"):
        open_source(tmp_path, times="exif")


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "heic"])
def test_exif_takes_precedence_over_the_name_unless_its_clock_was_unset(tmp_path, suffix, caplog):
    path = tmp_path / f"20200101T000000Z.{suffix}"
    write_photo(path, "2023:06:13 05:11:46", SubsecTimeOriginal="25", OffsetTimeOriginal="+02:00")
    assert read_times(open_source(tmp_path))[0][1] == "2023-06-13T03:11:46.250000"
    assert caplog.text.endswith("dated by EXIF\n")
    for unset in ("0000:00:00 00:00:00", "1970:01:01 00:00:09", "    :  :     :  :  "):
        write_photo(path, unset)
        assert read_times(open_source(tmp_path))[0][1] == "2020-01-01T00:00:00"


def test_repeated_daylight_saving_hour_stays_monotonic(tmp_path):
    for index, clock in enumerate(["01:50", "02:10", "02:50", "02:10", "02:55", "03:10"]):
        write_photo(tmp_path / f"{index}.jpg", f"2023:10:29 {clock}:00")
    times = [date_time[11:16] for _, date_time in read_times(open_source(tmp_path, timezone=ROME))]
    assert times == ["23:50", "00:10", "00:50", "01:10", "01:55", "02:10"]


def open_videos(*paths, **options):
    return open_sources(list(map(str, paths)), SourceOptions(**options))


def test_videos_are_dated_by_option_name_or_header_and_never_overlap(tmp_path):
    frames, created = [create_flat_frame(0)] * 2, {"creation_time": "2021-03-04T05:06:07Z"}
    segment = write_video(tmp_path / "segment.mp4", frames, metadata=created)
    named = write_video(tmp_path / "20230613T031146Z.mp4", frames, metadata=created)
    undated = write_video(tmp_path / "undated.mkv", frames)
    assert [date_time for _, date_time in read_times(*open_videos(segment, undated, segment, named))][::2] == [
        "2021-03-04T05:06:07",
        "2021-03-04T05:06:07.200000",
        "2021-03-04T05:06:07.400000",
        "2023-06-13T03:11:46",
    ]
    times = [
        seconds
        for video in open_videos(named, segment, recorded_at=1e9)
        for seconds in next(video.read_batches()).times
    ]
    assert np.subtract(times, 1e9) == pytest.approx([0, 0.1, 0.2, 0.3], abs=1e-4)


@pytest.mark.parametrize(
    ("name", "timezone", "expected"),
    [
        ("v.mp4", None, "05:06:07"),
        ("v.mp4", ROME, "04:06:07"),
        ("v.mov", ROME, "04:06:07"),
        ("v.mkv", ROME, "05:06:07"),  # Matroska's date is UTC by definition
    ],
)
def test_timezone_applies_to_a_header_that_stores_none(tmp_path, name, timezone, expected):
    path = write_video(tmp_path / name, [create_flat_frame(0)], metadata={"creation_time": "2021-03-04T05:06:07Z"})
    assert read_times(open_source(path, timezone=timezone))[0][1] == f"2021-03-04T{expected}"


def test_undated_videos_end_now_or_follow_the_stream(tmp_path):
    path, start_time = write_video(tmp_path / "v.mp4", [create_flat_frame(0)] * 10), time.time()
    videos = open_videos(path, path, stream_info=StreamInfo())
    times = [seconds for video in videos for seconds in next(video.read_batches()).times]
    assert np.diff(times) == pytest.approx(0.1, abs=1e-4)
    assert start_time - 0.11 <= times[-1] <= time.time()
    (later,) = open_videos(path, stream_info=StreamInfo(last_captured=start_time + 1000))
    assert next(later.read_batches()).times[0] - start_time == pytest.approx(1000.1)


def test_npz_times_are_used(tmp_path):
    np.savez(
        tmp_path / "a.npz", images=[create_flat_frame(0)], times=np.array(["2023-06-13T03:11:46"], "datetime64[ms]")
    )
    assert read_times(open_source(tmp_path / "a.npz")) == [("a.npz#0", "2023-06-13T03:11:46")]


def test_every_timestamp_type_is_parsed_and_requires_a_timezone():
    date_time = datetime(2023, 6, 13, 5, 11, 46, tzinfo=timezone(timedelta(hours=2)))
    timestamps = [
        date_time,
        date_time.isoformat(),
        1686625906,
        np.float64(1686625906),
        np.datetime64("2023-06-13T03:11:46", "ns"),
    ]
    assert parse_timestamps(timestamps) == [1686625906] * 5
    for naive in (date_time.replace(tzinfo=None), "2023-06-13 03:11"):
        with pytest.raises(TypicaError, match="no time zone"):
            parse_timestamps([naive])
    with pytest.raises(TypicaError, match="float32"):
        parse_timestamps(np.float32([1686625906]))
