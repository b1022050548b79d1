"""The geometry of the report's charts, in SVG coordinates."""

import math
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_models.comparison import Comparison
from typica_models.comparison.projection import project_to_plane

HISTOGRAM_SIZE = 400, 110
BIN_COUNT, TICK_COUNT = 24, 5
RANGE_QUANTILES = 0.005, 0.995  # of both sets; values beyond them count in the outermost bins
MAP_SIZE, MAP_MARGIN = (960, 460), 16
MAX_MAP_POINTS = 1500
MIN_LABEL_DISTANCE = 22

type Point = tuple[float, float]


class Histogram(NamedTuple):
    title: str
    unit: str
    medians: dict[str, str]  # by series
    outlines: dict[str, list[Point]]
    ticks: list[tuple[float, str]]
    width: int = HISTOGRAM_SIZE[0]
    height: int = HISTOGRAM_SIZE[1]


class Map(NamedTuple):
    points: dict[str, list[Point]]  # by series
    labels: dict[int, Point]  # by the number of a cluster
    dot_size: int
    width: int = MAP_SIZE[0]
    height: int = MAP_SIZE[1]


def format_quantity(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.2g}"


def build_histogram(title: str, unit: str, reference: NDArray[Any], current: NDArray[Any]) -> Histogram:
    series, (width, height) = {"reference": reference, "current": current}, HISTOGRAM_SIZE
    low, high = np.quantile(np.concatenate([reference, current]), RANGE_QUANTILES).tolist()
    if low == high:
        low, high = 0, 2 * high or 1
    shares = {
        name: np.histogram(values.clip(low, high), BIN_COUNT, (low, high))[0] / len(values)
        for name, values in series.items()
    }
    edges, scale = np.linspace(0, width, BIN_COUNT + 1).repeat(2), height / max(map(np.max, shares.values()))
    outlines = {
        name: _round_points(np.column_stack([edges, height - scale * np.pad(values.repeat(2), 1)]))
        for name, values in shares.items()
    }
    ticks = [
        (width * step, format_quantity(low + (high - low) * step)) for step in np.linspace(0, 1, TICK_COUNT).tolist()
    ]
    medians = {name: format_quantity(float(np.median(values))) for name, values in series.items()}
    return Histogram(title, unit, medians, outlines, ticks)


def build_map(comparison: Comparison) -> Map:
    view = comparison.views[0]
    rows = np.sort(np.random.default_rng(0).permutation(len(view.vectors))[:MAX_MAP_POINTS])
    coordinates = project_to_plane(view.vectors[rows], view.principal_components[rows, :2])
    coordinates = (coordinates - coordinates.min(0)) / np.maximum(np.ptp(coordinates, axis=0), np.finfo("f4").tiny)
    coordinates = MAP_MARGIN + coordinates * np.subtract(MAP_SIZE, 2 * MAP_MARGIN)
    is_current, labels = view.is_current[rows], dict[int, Point]()
    is_clustered = np.zeros(len(rows), bool)
    for number, cluster in enumerate(comparison.clusters, 1):
        is_member = is_current & np.isin(view.image_indices[rows], cluster.indices)
        is_clustered |= is_member
        if is_member.any():
            labels[number] = _place_label(coordinates[is_member], list(labels.values()))
    masks = {"reference": ~is_current, "current": is_current & ~is_clustered, "clustered": is_clustered}
    points = {name: _round_points(coordinates[mask]) for name, mask in masks.items()}
    return Map(points, labels, 8 if len(rows) < MAX_MAP_POINTS / 2 else 6)


def _place_label(members: NDArray[Any], other_labels: list[Point]) -> Point:
    """Returns the most central of `members` that no other label covers, or else the most central."""
    points = _round_points(members[np.linalg.norm(members - np.median(members, 0), axis=1).argsort()])
    is_free = (all(math.dist(point, other) >= MIN_LABEL_DISTANCE for other in other_labels) for point in points)
    return next(compress(points, is_free), points[0])


def _round_points(points: NDArray[Any]) -> list[Point]:
    return [(round(x, 1), round(y, 1)) for x, y in points.tolist()]
