"""Decodes a request body into upright 8-bit frames, with their labels, ids and capture times."""

from typica_service.imaging.decoding.arrays import Layout
from typica_service.imaging.decoding.batch import DecodedBatch
from typica_service.imaging.decoding.columns import parse_time
from typica_service.imaging.decoding.dispatch import decode_body
from typica_service.imaging.decoding.labels import resolve_labels
from typica_service.imaging.decoding.levels import FULL_RANGE, IntensityScale, Levels

__all__ = [
    "FULL_RANGE",
    "DecodedBatch",
    "IntensityScale",
    "Layout",
    "Levels",
    "decode_body",
    "parse_time",
    "resolve_labels",
]
