"""The commands for labels and vectors, against a real server."""

import json
import re

import numpy as np
from PIL import Image

from tests.client.media import save_images
from typica_client import scenes

SPECIAL_LABEL = "../a/b?[red]"


def save_scene(directory, scene, count, seed=0):
    return save_images(directory, scenes.draw(scene, count, seed))


def test_labels_are_learned_corrected_renamed_and_deleted(run_typica, client, tmp_path):
    client.configure(image_size=8)
    day, night = save_scene(tmp_path / "good/day", "day", 40), save_scene(tmp_path / "good/night", "night", 40)
    run_typica("send", tmp_path / "good", "--folder-labels")
    client.wait_until_learned()
    mislabelled = save_scene(tmp_path / "bad/day", "night", 32, seed=1)
    assert "warning: " in run_typica("send", mislabelled, "--folder-labels")
    assert "Moved 32 images from day to night" in run_typica("relabel", mislabelled, "--from", "day", "--to", "night")
    output = run_typica("relabel", mislabelled, "--from", "day", "--to", "night")
    assert "Moved 0 images from day to night; 32 had been moved already" in output
    assert json.loads(run_typica("classes", "list", "--json")) == [
        {"label": "day", "image_count": 40},
        {"label": "night", "image_count": 72},
    ]
    assert SPECIAL_LABEL in run_typica("classes", "rename", "night", SPECIAL_LABEL)
    client.wait_until_learned()
    Image.effect_noise((128, 96), 100).save(tmp_path / "noise.png")
    results = json.loads(
        run_typica("classify", night / "0.png", day / "0.png", tmp_path / "noise.png", "--top", 2, "--json")
    )
    assert [[candidate["label"] for candidate in item["top"]] for item in results[:2]] == [
        [SPECIAL_LABEL, "day"],
        ["day", SPECIAL_LABEL],
    ]
    assert [item["known"] for item in results] == [True, True, False]
    assert re.search(r"0.png +yes +day \d+%", run_typica("classify", day / "0.png"))

    run_typica("embed", day, "-o", tmp_path / "vectors.npz")
    with np.load(tmp_path / "vectors.npz") as vectors:
        assert (len(vectors["embeddings"]), vectors["ids"][10]) == (40, "10.png")
        assert (vectors["space"], vectors["space_version"]) == ("latent", client.embed(day / "0.png").space_version)
    assert "backbone" in run_typica("embed", day, "--space", "backbone", status=1)
    assert "nothing was deleted" in run_typica("classes", "delete", SPECIAL_LABEL, "dusk", status=1)
    run_typica("classes", "delete", SPECIAL_LABEL)
    assert [item.label for item in client.classes()] == ["day"]
