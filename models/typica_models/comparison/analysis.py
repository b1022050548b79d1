"""Combines the tests into one verdict, and explains it."""

import sys
from math import exp, log
from typing import Final, NamedTuple

import numpy as np

from typica_models.comparison.accuracy import AccuracyEstimate, estimate_accuracy
from typica_models.comparison.appearance import SHIFT_CAUSES, Statistic
from typica_models.comparison.clusters import add_copies, find_excess_clusters
from typica_models.comparison.config import COMPARISON
from typica_models.comparison.pooling import PooledView, pool_views
from typica_models.comparison.sets import ImageSet, Indices
from typica_models.comparison.two_sample import compare_means, compare_upper_tails, scan_neighborhoods
from typica_models.detection.config import APPEARANCE
from typica_models.verdict import ChangeCause

MIN_SET_IMAGES: Final = 8
TESTS_PER_VIEW: Final = 3


class Cluster(NamedTuple):
    cause: ChangeCause
    indices: Indices  # of current images, the most characteristic first


class Comparison(NamedTuple):
    drifted: bool
    p_value: float
    causes: tuple[ChangeCause, ...]  # the main cause first; empty unless `drifted`
    clusters: tuple[Cluster, ...]  # the most important first; empty unless `drifted`
    accuracy: AccuracyEstimate | None
    views: list[PooledView]  # the one that best represents content first


class _Finding(NamedTuple):
    cause: ChangeCause
    surprise: float
    effect: float  # about the share of current images that changed
    groups: list[Indices]  # of current images


def compare_sets(reference: ImageSet, current: ImageSet, significance: float = COMPARISON.significance) -> Comparison:
    """Tests whether `current` is a sample of the source of `reference`. Each needs `MIN_SET_IMAGES` images."""
    if (count := min(reference.image_count, current.image_count)) < MIN_SET_IMAGES:
        raise ValueError(f"each set needs at least {MIN_SET_IMAGES} images, and one has {count}")
    views = pool_views(reference, current)
    content, appearance = [_compare_content(view) for view in views], _compare_appearance(reference, current, views[-1])
    correction = log(len(content) + bool(appearance))  # Bonferroni's, over the families of tests
    p_value = min(1.0, max(sys.float_info.min, exp(correction - max(item.surprise for item in content + appearance))))
    accuracy = estimate_accuracy(reference, current, views[0])
    if p_value > significance:
        return Comparison(False, p_value, (), (), accuracy, views)
    findings = _rank_findings(views, content, appearance, -log(significance))
    clusters = [Cluster(finding.cause, indices) for finding in findings for indices in finding.groups if len(indices)]
    causes = tuple(finding.cause for finding in findings)
    return Comparison(True, p_value, causes, tuple(clusters[: COMPARISON.max_clusters]), accuracy, views)


def _compare_content(view: PooledView) -> _Finding:
    """The tail test finds scattered novel images, the scan a cluster of them, and the means a change of the mix."""
    rows = view.tested_rows
    is_current = view.is_current[rows]
    tail = compare_upper_tails(view.novelty[rows], is_current)
    scan_surprise = float(scan_neighborhoods(view.neighbors, is_current, int(is_current.sum()))[0].max())
    mean_surprise = compare_means(view.principal_components[rows], is_current)
    clusters = find_excess_clusters(view) or find_excess_clusters(view, 0)[:1]
    effect = max(tail.effect, sum(map(len, clusters)) / is_current.sum())
    if not clusters:  # the drift is too diffuse for any one neighborhood to stand out
        clusters = [rows[tail.members]] if tail.surprise > mean_surprise else find_excess_clusters(view, -np.inf)[:1]
    groups = [view.image_indices[add_copies(view, members)] for members in clusters]
    surprise = max(tail.surprise, scan_surprise, mean_surprise) - log(TESTS_PER_VIEW)
    return _Finding(ChangeCause.CONTENT, surprise, effect, groups)


def _compare_appearance(reference: ImageSet, current: ImageSet, view: PooledView) -> list[_Finding]:
    if reference.appearance is None or current.appearance is None:
        return []
    statistics, findings = np.concatenate([reference.appearance, current.appearance]), list[_Finding]()
    rows = view.tested_rows[~np.isnan(statistics[view.tested_rows, 0])]
    if view.is_current[rows].all() or not view.is_current[rows].any():
        return []
    statistics = statistics[rows]
    for statistic, sign, cause in SHIFT_CAUSES:
        tail = compare_upper_tails(sign * statistics[:, statistic], view.is_current[rows])
        is_grey = (
            (statistic, sign) == (Statistic.SATURATION, -1)
            and len(tail.members) > 0
            and np.median(statistics[tail.members, statistic]) < APPEARANCE.grey_spread
        )
        groups = [view.image_indices[add_copies(view, rows[tail.members])]]
        surprise = tail.surprise - log(len(SHIFT_CAUSES))
        findings.append(_Finding(ChangeCause.INFRARED if is_grey else cause, surprise, tail.effect, groups))
    return findings


def _rank_findings(
    views: list[PooledView], content: list[_Finding], appearance: list[_Finding], min_surprise: float
) -> list[_Finding]:
    """Returns one significant finding for each cause, without those that are side effects of a larger one."""
    strongest: dict[ChangeCause, _Finding] = {}
    for finding in sorted(appearance, key=lambda finding: finding.effect):
        if finding.surprise >= min_surprise:
            strongest[finding.cause] = finding
    if ChangeCause.INFRARED in strongest:
        strongest.pop(ChangeCause.COLOUR, None)
    if {ChangeCause.SHARPER, ChangeCause.NOISIER} <= strongest.keys():  # either raises both statistics
        del strongest[min(ChangeCause.NOISIER, ChangeCause.SHARPER, key=lambda cause: strongest[cause].effect)]
    findings = sorted(strongest.values(), key=lambda finding: list(ChangeCause).index(finding.cause))
    # A Euclidean view, of the built-in descriptor, responds to appearance too, so it adds nothing to such a finding.
    candidates = [
        finding
        for view, finding in zip(views, content, strict=True)
        if finding.surprise >= min_surprise and not (findings and view.space.metric == "euclidean")
    ]
    if candidates:
        is_main = all(candidates[0].effect > finding.effect for finding in findings)
        findings.insert(0 if is_main else len(findings), candidates[0])
    min_effect = COMPARISON.min_effect_ratio * max(finding.effect for finding in findings)
    return [finding for finding in findings if finding.effect >= min_effect]
