"""`typica evaluate`, and the commands for feedback and product files."""

import json

import numpy as np
import pytest
from PIL import Image

from tests.parts import add_crack, add_stain, draw_parts
from typica_client.evaluation import ScoredFile, evaluate_scores


def evaluate_arrays(good, bad, threshold=1.0, escape_cost=1.0):
    good_files, bad_files = (
        [ScoredFile(str(score), float(score), [], None) for score in scores] for scores in (good, bad)
    )
    return evaluate_scores(good_files, bad_files, threshold, escape_cost)


def write_images(directory, images_by_name):
    directory.mkdir()
    for name, image in images_by_name.items():
        Image.fromarray(image).save(directory / f"{name}.png")
    return directory


@pytest.mark.parametrize("seed", range(20))
def test_the_evaluation_agrees_with_direct_counts(seed):
    rng = np.random.default_rng(seed)
    good, bad = (rng.exponential(scale, rng.integers(1, 30)).round(1) for scale in (0.5, 2))  # with ties and zeros
    escape_cost = rng.choice([0.2, 1, 10])
    evaluation = evaluate_arrays(good, bad, escape_cost=escape_cost)

    def compute_cost(threshold):
        return escape_cost * np.mean(bad < threshold) + np.mean(good >= threshold)

    assert evaluation.auroc == pytest.approx(np.mean(np.sign(bad[:, None] - good) + 1) / 2)
    for point in evaluation.operating_points:
        assert point.threshold > 0
        assert (point.escape_count, point.false_reject_count) == (
            sum(bad < point.threshold),
            sum(good >= point.threshold),
        )
        assert point.escape_rate - 1e-9 <= point.max_escape_rate <= 1
    min_cost = min(map(compute_cost, np.arange(0.05, 30, 0.1)))
    assert compute_cost(evaluation.recommended.threshold) == pytest.approx(min_cost)
    assert [item.score for item in evaluation.escapes] == sorted(bad[bad < 1])
    assert [item.score for item in evaluation.false_rejects] == sorted(good[good >= 1], reverse=True)


def test_the_recommendation_is_the_current_threshold_or_a_round_number_between_the_sets():
    assert evaluate_arrays([0.1, 0.7], [1.2, 9]).recommended.threshold == 1
    assert evaluate_arrays([0.1, 2.13], [3.71, 9]).recommended.threshold == 3


def test_an_operator_evaluates_teaches_undoes_and_moves_a_product(run_typica, client, tmp_path):
    client.configure(inspect=True, resolution=168)
    client.enrol(draw_parts("bracket", 16), "bracket")
    client.wait_until_learned()
    images = draw_parts("bracket", 6, 1)
    good = write_images(tmp_path / "good", {"a": images[0], "b": images[1], "<script>": add_stain(images[2])})
    bad = write_images(tmp_path / "bad", {"c": add_crack(images[3]), "d": add_crack(images[4]), "faint": images[5]})

    output = run_typica("evaluate", "--good", good, "--bad", bad, "--report", tmp_path / "report.html")
    assert all(text in output for text in ("AUROC", "faint.png", "<script>.png", "Recommended threshold"))
    page = (tmp_path / "report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;.png" in page
    assert page.count('src="data:image/jpeg') == 2

    def count_errors():
        current = json.loads(run_typica("evaluate", "--good", good, "--bad", bad, "--json"))["current"]
        return current["escape_count"], current["false_reject_count"]

    assert count_errors() == (1, 1)
    assert "feedback undo 1" in run_typica("teach", bad / "faint.png", "--label", "faint", "--into", "bracket")
    run_typica("enrol", good / "<script>.png", "--into", "bracket")
    assert count_errors() == (0, 0)
    assert "faint.png" in run_typica("feedback", "list")
    assert json.loads(run_typica("check", bad / "faint.png", "--json"))[0]["defect_type"] == "faint"

    run_typica("export", "bracket", tmp_path / "bracket.typica")
    run_typica("feedback", "undo", 1, 2)
    assert count_errors() == (1, 1)
    run_typica("stream", "options", "--threshold", 1000)
    assert count_errors() == (3, 0)

    client.erase()
    assert "not a product file" in run_typica("import", bad / "c.png", status=1)
    run_typica("import", tmp_path / "bracket.typica")
    assert count_errors() == (0, 0)
    client.send(add_crack(images[3])[None])
    run_typica("flagged", "defect", 0, "--label", "crack")
    assert "crack" in run_typica("flagged", "list")
