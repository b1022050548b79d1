"""The inspection page's commands, on synthetic parts."""

import csv
import json

from tests import parts
from tests.docs.test_pages import extract_examples, run_example
from tests.schemas import assert_matches_schema
from typica_client.replies import Prediction

PAGE = "docs/inspection.md"


def test_the_commands_enrol_good_parts_and_flag_a_defect(empty_server, tmp_path):
    parts.write_examples(tmp_path)
    run_example(empty_server, ["sh", "-e", "-c", *extract_examples(PAGE, "sh")], tmp_path)
    with (tmp_path / "report.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert (len(rows), rows[0]["name"]) == (5, "bracket")
    assert rows[0]["file"].endswith("003.png")
    assert [float(row["score"]) >= 1 for row in rows] == [True, False, False, False, False]
    assert ["003" in path.name for path in (tmp_path / "flagged").rglob("*.png")] == [True]


def test_the_example_prediction_matches_its_schema():
    (example,) = extract_examples(PAGE, "json")
    assert_matches_schema(json.loads(example), Prediction)
