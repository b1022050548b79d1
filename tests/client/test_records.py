"""The client's methods and commands for image records."""

import csv
import json

import numpy as np

from tests.client.media import save_images
from tests.service.records.helpers import add_noise, draw_distinct_images

START_TIME = 1_600_000_000


def test_images_are_listed_exported_and_erased(client, run_typica, tmp_path):
    ids = ["=1+1", "007", *(f"part {index}" for index in range(2, 1100))]
    client.send(draw_distinct_images(1100), ids=ids, times=START_TIME + np.arange(1100))
    assert [record["id"] for record in json.loads(run_typica("images", "--json"))] == ids[:-21:-1]
    assert "part 77" in run_typica("images", "--id", "part 77")
    assert len(json.loads(run_typica("images", "--end", "2020-09-13T12:26:45Z", "--json"))) == 5

    csv_path = tmp_path / "images.csv"
    assert "1,100 records" in run_typica("images", "--csv", csv_path)
    run_typica("images", "--csv", csv_path, "--stream", "no such stream", status=1)
    rows = list(csv.DictReader(csv_path.read_text("utf-8-sig").splitlines()))
    assert [row["id"] for row in reversed(rows)] == ["'=1+1", "'007", *ids[2:]]

    (record,) = client.list_images(thumbnail=True, order="score", limit=1).images
    assert client.get_thumbnail(record.record_id).size == (16, 16)
    output = run_typica("stream", "erase-images", "007", "008")
    assert ("007: no record" in output, "008: no record" in output) == (False, True)
    assert [bucket.image_count for bucket in client.get_statistics(start=START_TIME, interval=1000)] == [999, 100]


def test_similar_images_and_duplicates_are_found(client, run_typica, tmp_path):
    originals = draw_distinct_images(40)
    client.send(np.concatenate([originals, add_noise(originals[:1])]), ids=[*map(str, range(40)), "copy"])
    save_images(tmp_path, add_noise(originals[10:12]))
    results = json.loads(run_typica("similar", tmp_path, "--limit", 2, "--json"))
    assert [(len(result["similar"]), result["similar"][0]["id"]) for result in results] == [(2, "10"), (2, "11")]
    assert "copy" in run_typica("similar", "--record", 0, "--limit", 1)
    assert "either SOURCE or --record" in run_typica("similar", status=1)
    assert json.loads(run_typica("duplicates", "--json"))["groups"] == [["0", "copy"]]
    assert "1 group among 41 images" in run_typica("duplicates")
