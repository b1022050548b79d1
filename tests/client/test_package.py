"""The client's public API, and its independence from the server's code."""

import io
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
import typer

import typica_client
from typica_client import Client, scenes
from typica_client.cli import app
from typica_client.request_bodies import encode_body
from typica_service.domain.settings import Settings

ROOT = Path(__file__).parents[2]


def test_public_api_is_pinned():
    assert typica_client.__all__ == ["Client", "Refused", "TypicaError", "Unreachable", "replies"]
    assert {name for name in vars(Client) if not name.startswith("_")} == {
        *("send", "judge", "embed", "embed_batch", "reconstruct", "explain"),
        *("classify", "classes", "correct", "send_corrections", "rename_class", "delete_class"),
        *("enrol", "add_images", "flagged", "flagged_picture", "mark_good"),
        *("mark_defective", "teach_defects", "list_feedback", "delete_feedback", "export_product", "import_product"),
        *("environment", "environments", "name", "mark", "merge", "samples"),
        *("events", "event_picture", "history", "visits", "frame"),
        *("status", "summary", "wait_until_learned", "configure", "erase", "models", "pin", "unpin"),
        *("list_images", "get_thumbnail", "erase_images", "get_statistics", "get_report"),
        *("find_similar", "find_similar_to_record", "find_duplicates", "get_drift", "select_images"),
        *("list_alerts", "create_silence", "list_silences", "delete_silence", "create_key", "list_keys", "revoke_key"),
        *("list_objects", "accept_object", "configure_at_revision"),
        *("streams", "metrics", "wait_until_ready", "url", "close"),
    }


def test_commands_import_no_server_package():
    code = "import sys, typica_client.cli; print(*{name.partition('.')[0] for name in sys.modules})"
    imported = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "typica_client" in imported
    assert not {"torch", "cv2", "fastapi", "redis", "typica_service", "typica_models"} & set(imported)


def test_standalone_client_matches_the_main_release():
    main_project, client_project = (
        tomllib.loads((ROOT / directory / "pyproject.toml").read_text())["project"] for directory in ("", "clients")
    )
    assert client_project["version"] == main_project["version"]
    assert set(client_project["dependencies"]) <= set(main_project["dependencies"])


def test_every_option_has_an_environment_variable():
    commands, options = list(typer.main.get_command(app).commands.values()), []
    for command in commands:
        commands.extend(getattr(command, "commands", {}).values())
        options += [option for option in command.params if option.opts[0].startswith("--")]
    assert len(options) > 50
    for option in options:
        name = option.opts[0][2:].upper().replace("-", "_")
        assert {f"TYPICA_{prefix}{name}" for prefix in ("", "STREAM_", "ENROL_")} & set(np.atleast_1d(option.envvar))
    variables = {variable for option in options for variable in np.atleast_1d(option.envvar)}
    assert variables & {f"TYPICA_{name.upper()}" for name in Settings.model_fields} == {
        "TYPICA_API_KEY",
        "TYPICA_INGEST_KEY",
    }


def test_scenes_are_determined_by_their_seed():
    day, night, fog = (scenes.draw(scene, 2, seed=1) for scene in ("day", "night", "fog"))
    assert np.array_equal(day, scenes.draw("day", 2, seed=1))
    assert not np.array_equal(day, scenes.draw("day", 2, seed=2))
    assert night.mean() < day.mean() / 2
    assert fog.std() < day.std() / 2


@pytest.mark.parametrize("dtype", ["u1", ">u2", "f4", "?"])
@pytest.mark.parametrize("side", [0, 5, 300])
def test_numpy_decodes_the_encoded_body(dtype, side):
    images = np.random.default_rng(0).integers(256, size=(3, side, side, 3)).astype(dtype)[:, ::-1].swapaxes(1, 2)
    for batch in (images, list(images)):
        assert np.array_equal(np.load(io.BytesIO(b"".join(encode_body(batch).chunks))), images)
        with np.load(io.BytesIO(b"".join(encode_body(batch, labels=["猫", 2, 3.0]).chunks))) as arrays:
            assert np.array_equal(arrays["images"], images)
            assert arrays["labels"].tolist() == ["猫", "2", "3"]
