"""Regions from `cameras.toml` and regions from the dashboard coexist."""

import pytest

from typica_client import Client
from typica_client.region_merge import configure_stream


def create_triangle(x):
    return [(x, 0), (x + 0.25, 0), (x, 0.5)]


def create_zone(name, x=0):
    return {"name": name, "polygon": create_triangle(x)}


@pytest.fixture
def client(server, stream):
    with Client(server.url, stream) as client:
        yield client


def test_a_restart_keeps_drawn_regions_and_applies_edits_of_the_file(client, tmp_path):
    options = {"learn": "off", "ignore": [create_triangle(0)], "zones": [create_zone("a"), create_zone("b")]}
    configure_stream(client, options, tmp_path)
    client.configure(ignore=[create_triangle(0), create_triangle(0.5)], zones=[*options["zones"], create_zone("drawn")])
    drawn_options = client.summary().options
    configure_stream(client, options, tmp_path)
    assert client.summary().options == drawn_options

    configure_stream(client, {"ignore": [create_triangle(0.25)], "zones": [create_zone("b", 0.5)]}, tmp_path)
    merged = client.summary().options
    assert merged.ignore == [create_triangle(0.25), create_triangle(0.5)]
    assert [(zone.name, zone.polygon[0]) for zone in merged.zones] == [("b", (0.5, 0)), ("drawn", (0, 0))]


def test_regions_are_merged_without_a_usable_state_directory(client, tmp_path, caplog):
    (file := tmp_path / "file").touch()
    client.configure(zones=[create_zone("drawn")])
    configure_stream(client, {"zones": [create_zone("a")]}, file)
    assert [zone.name for zone in client.summary().options.zones] == ["a", "drawn"]
    assert "will stay in the stream" in caplog.text
