import json

import cv2
import numpy as np
import pytest
from PIL import Image
from typer.testing import CliRunner

from tests.embedding_sets import draw_embeddings, draw_textures, predict_probabilities
from tests.models.backbones.tiny_models import build_resnet, save_model
from typica_client.errors import TypicaError
from typica_service.cli import app
from typica_service.compare import compare_images
from typica_service.features.drift import feature_cache

HOSTILE_NAME = "<img src=x onerror=alert(1)>"


def write_images(directory, images, prefix=""):
    directory.mkdir()
    for index, image in enumerate(images):
        Image.fromarray(image).save(directory / f"{prefix}{index}.png")
    return directory


def run_compare(*arguments):
    return CliRunner().invoke(app, ["compare", *map(str, arguments), "--backbone", "builtin"])


@pytest.mark.parametrize(
    ("transform", "expected"),
    [
        (lambda image: image, None),
        (lambda image: image // 2, "darker"),
        (lambda image: cv2.GaussianBlur(image, (0, 0), 1.5), "softer"),
        (lambda image: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), "infrared"),
    ],
)
def test_exit_status_and_main_cause(tmp_path, transform, expected):
    reference = write_images(tmp_path / "reference", draw_textures(40))
    current = write_images(tmp_path / "current", map(transform, draw_textures(40, 1)))
    result = run_compare(reference, current, "--json")
    assert result.exit_code == (3 if expected else 0), result.output
    assert json.loads(result.stdout)["causes"][:1] == ([expected] if expected else [])
    assert "content" not in json.loads(result.stdout)["causes"]


def test_report_escapes_names_and_lists_copies_and_skipped_files(tmp_path):
    images = draw_textures(40)
    reference = write_images(tmp_path / "reference", images)
    current = write_images(tmp_path / "current", [*images[:3], *draw_textures(40, 1) // 3], HOSTILE_NAME)
    (current / "broken.jpg").write_bytes(b"no image")
    assert run_compare(reference, current, "--report", tmp_path / "report.html").exit_code == 3
    report = (tmp_path / "report.html").read_text()
    assert HOSTILE_NAME not in report
    assert "&lt;img src=x" in report
    assert "near copy in the reference: 3." in report
    assert "broken.jpg" in report
    assert report.count("data:image/jpeg") >= 16


@pytest.mark.parametrize(("gain", "expected"), [(1, "no more than chance explains"), (0.5, "weak evidence")])
def test_report_without_drift_says_whether_it_is_inconclusive(tmp_path, gain, expected):
    reference = write_images(tmp_path / "reference", draw_textures(40))
    current = write_images(tmp_path / "current", (gain * draw_textures(40, 1)).astype(np.uint8))
    result = compare_images(reference, current, significance=1e-300, backbone="builtin")
    assert not result.drift.drifted
    assert expected in result.render_report()


def test_npz_files_of_model_outputs_need_no_backbone(tmp_path):
    for name, classes in (("reference", (0, 1, 2)), ("current", (0, 1, 2, 5))):
        embeddings, labels = draw_embeddings(classes, 120)
        np.savez(tmp_path / name, embeddings=embeddings, probabilities=predict_probabilities(embeddings), labels=labels)
    result = compare_images(tmp_path / "reference.npz", tmp_path / "current.npz", backbone=str(tmp_path / "absent"))
    novel_ids = {f"current.npz#{index}" for index in np.flatnonzero(labels == 5)}
    assert set(result.drift.clusters[0].ids) == novel_ids
    assert set(result.select_images(10)) <= novel_ids
    assert result.drift.reference_accuracy == 1
    assert "estimated accuracy" in result.render_report()


def test_second_run_reads_every_vector_from_the_cache(tmp_path, monkeypatch):
    paths = [write_images(tmp_path / str(seed), draw_textures(10, seed)) for seed in (0, 1)]
    options = {"backbone": save_model(build_resnet(), tmp_path / "model"), "cache_directory": tmp_path / "cache"}
    progress = []
    first = compare_images(*paths, **options, report_progress=lambda *values: progress.append(values)).drift
    assert progress == [("reference", 10, 10), ("current", 10, 10)]
    monkeypatch.setattr(feature_cache, "load_backbone", lambda *_: pytest.fail("the model was loaded"))
    assert compare_images(*paths, **options).drift == first


def test_unusable_input_is_an_error_and_not_a_verdict(tmp_path):
    few, enough = write_images(tmp_path / "few", draw_textures(3)), write_images(tmp_path / "enough", draw_textures(9))
    np.savez(tmp_path / "outputs", embeddings=np.eye(9))
    for current, message in [
        (few, "has 3 images"),
        (tmp_path / "absent", "No such"),
        (tmp_path / "outputs.npz", "both sets"),
    ]:
        result = run_compare(enough, current)
        assert (result.exit_code, message in result.output) == (1, True), result.output
    with pytest.raises(TypicaError, match="builtin"):
        compare_images(enough, enough, backbone=str(tmp_path / "absent"))
