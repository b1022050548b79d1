"""The HTML report of an offline comparison."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from typica_client.drift_replies import Drift
from typica_client.reports import render_report
from typica_models.comparison import Cluster, Comparison
from typica_models.comparison.appearance import Statistic
from typica_models.comparison.pooling import PooledView
from typica_models.verdict import ChangeCause
from typica_service.features.drift.charts import build_histogram, build_map, format_quantity
from typica_service.features.drift.local_sets import LocalSet
from typica_service.features.records.vectors import LAYOUT_SPACE
from typica_service.imaging.panels import encode_jpeg

THUMBNAIL_SIDE = 192
MAX_CLUSTER_PAIRS, MAX_COPY_PAIRS = 8, 48
MIN_REPORTED_SIZE_RATIO = 1.1
MAX_WEAK_P_VALUE = 0.05  # up to which a result without drift is called inconclusive

# The title of a cluster, the predicate of a finding, and the chart whose medians support it.
CAUSE_WORDING: dict[ChangeCause, tuple[str, str, str | None]] = {
    ChangeCause.INFRARED: ("Grey images", "have no colour, as under infrared light", "Colour"),
    ChangeCause.DARKER: ("Darker images", "are darker than the reference", "Brightness"),
    ChangeCause.BRIGHTER: ("Brighter images", "are brighter than the reference", "Brightness"),
    ChangeCause.SOFTER: ("Blurred images", "are less sharp than the reference", "Sharpness"),
    ChangeCause.SHARPER: ("Sharper images", "have more fine detail than the reference", "Sharpness"),
    ChangeCause.NOISIER: ("Noisier images", "have more noise or texture in their plain areas", None),
    ChangeCause.COLOUR: ("Images in other colours", "differ from the reference in colour", None),
    ChangeCause.CONTENT: ("New content", "show subjects or styles that are rare or absent in the reference", None),
}


class _Thumbnail(NamedTuple):
    id: str
    jpeg: bytes | None


class _ClusterSection(NamedTuple):
    title: str
    image_count: int
    pairs: list[tuple[_Thumbnail, _Thumbnail]]  # a current image, and the nearest reference image


def render_comparison(
    drift: Drift, comparison: Comparison, reference: LocalSet, current: LocalSet, significance: float
) -> str:
    view = comparison.views[0]

    def pair_with_nearest(indices: NDArray[np.intp]) -> list[tuple[_Thumbnail, _Thumbnail]]:
        nearest = view.find_nearest_references(view.reference_count + indices, 1)[:, 0] if len(indices) else indices
        return [
            (_create_thumbnail(current, index), _create_thumbnail(reference, other))
            for index, other in zip(indices.tolist(), nearest.tolist(), strict=True)
        ]

    def build_section(cluster: Cluster) -> _ClusterSection:
        shown = np.unique(np.linspace(0, len(cluster.indices) - 1, MAX_CLUSTER_PAIRS).astype(np.intp))
        return _ClusterSection(
            CAUSE_WORDING[cluster.cause][0], len(cluster.indices), pair_with_nearest(cluster.indices[shown])
        )

    series = _compute_series(reference), _compute_series(current)
    charts = {key[0]: (key[1], values, series[1][key]) for key, values in series[0].items() if key in series[1]}
    copies = view.find_copies_of_reference()
    return render_report(
        "typica_service.features.drift",
        "comparison.html",
        drift=drift,
        significance=significance,
        reference_name=reference.name,
        current_name=current.name,
        findings=_describe_findings(comparison, {title: values for title, (_, *values) in charts.items()}),
        clusters=list(map(build_section, comparison.clusters)),
        clustered_count=len({index for cluster in comparison.clusters for index in cluster.indices.tolist()}),
        map=build_map(comparison),
        histograms=[build_histogram(title, *chart) for title, chart in charts.items()],
        copy_count=len(copies),
        copies=pair_with_nearest(copies[:MAX_COPY_PAIRS]),
        method=_describe_method(comparison.views, has_appearance=bool(charts)),
    )


def _create_thumbnail(images: LocalSet, index: int) -> _Thumbnail:
    jpeg = encode_jpeg(images.render_image(index, THUMBNAIL_SIDE)) if images.sizes else None
    return _Thumbnail(images.ids[index], jpeg)


def _compute_series(local_set: LocalSet) -> dict[tuple[str, str], NDArray[Any]]:
    """Returns each image's value for each chart, by the chart's title and unit."""
    if local_set.sizes is None or (appearance := local_set.images.appearance) is None:
        return {}
    return {
        ("Brightness", "mean level, from 0 to 255"): np.expm1(appearance[:, Statistic.BRIGHTNESS]),
        ("Sharpness", "fine detail, as % of brightness"): 100 * np.exp(appearance[:, Statistic.SHARPNESS]),
        ("Colour", "difference between channels, in %"): 100 * np.expm1(appearance[:, Statistic.SATURATION]),
        ("Size", "long side, in pixels"): np.max(local_set.sizes, axis=1),
    }


def _describe_findings(comparison: Comparison, values_by_chart: dict[str, list[NDArray[Any]]]) -> list[str]:
    medians = {title: [float(np.median(values)) for values in pair] for title, pair in values_by_chart.items()}
    findings = [] if comparison.drifted else [_describe_absent_drift(comparison.p_value)]
    for cause in comparison.causes:
        _, predicate, chart = CAUSE_WORDING[cause]
        sentence = f"{'Some also' if findings else 'Some of the current images'} {predicate}."
        if chart in medians:
            before, after = map(format_quantity, medians[chart])
            sentence += f" Median {chart.lower()} went from {before} to {after}."
        findings.append(sentence)
    if "Size" in medians and max(medians["Size"]) > MIN_REPORTED_SIZE_RATIO * min(medians["Size"]):
        before, after = map(format_quantity, medians["Size"])
        findings.append(
            f"The median long side went from {before} to {after} pixels. Size alone does not count as drift."
        )
    return findings


def _describe_absent_drift(p_value: float) -> str:
    if p_value <= MAX_WEAK_P_VALUE:
        return "There is weak evidence of a change, too little to count as drift. More images would settle it."
    return "The current images differ from the reference no more than chance explains."


def _describe_method(views: list[PooledView], *, has_appearance: bool) -> str:
    if views[-1].space.name != LAYOUT_SPACE:
        content = "the embeddings that came with them"
    else:
        content = "content, as a pretrained vision model sees it, and by layout" if len(views) > 1 else "layout"
    return f"{content}, as well as by brightness, sharpness, noise and colour" if has_appearance else content
