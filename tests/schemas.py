"""Strict validation of JSON values against the structs in `typica_client.replies`."""

import json

import msgspec


def assert_matches_schema(value, struct_type):
    """Decoding rejects a missing field or a wrong type. It drops an unknown field, so the round trip then differs."""
    assert json.loads(msgspec.json.encode(msgspec.convert(value, struct_type))) == value
