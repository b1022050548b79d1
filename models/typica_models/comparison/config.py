"""The constants of the comparison of two sets."""

from typing import Final

from msgspec import Struct


class ComparisonConfig(Struct, frozen=True):
    significance: float = 0.01  # the default probability that a comparison of two samples of one source reports drift

    # Tests
    novelty_neighbors: int = 3  # reference images whose mean distance is an image's novelty
    min_tail_images: int = 8  # the smallest tail that is tested
    tail_growth_ratio: float = 2.0  # between the sizes of consecutive tails
    neighborhood_sizes: tuple[int, ...] = (8, 12, 16, 24, 32, 48, 64, 96, 128, 192, 256)
    principal_axis_counts: tuple[int, ...] = (4, 32)  # on which the means are compared
    min_images_per_axis: int = 8  # of both sets together, for the chi-square approximation to hold

    # Near copies
    copy_scale_neighbor: int = 32  # the median squared distance to this neighbor is the scale of a set
    copy_distance_fraction: float = 0.08  # of that scale, under which two images are near copies
    max_merged_fraction: float = 0.05  # of a set: an image that repeats more often is part of the distribution
    min_repeat_count: int = 8  # below which copies are always merged

    # Causes and clusters
    min_effect_ratio: float = 0.5  # of a cause's effect to the largest, for it to be named
    max_clusters: int = 8
    cluster_significance: float = 0.05  # of a cluster after the first, corrected for the number of neighborhoods
    member_neighbors: int = 8  # whose share of current images decides whether an image stays in its cluster
    growth_passes: int = 2  # in which an image joins the cluster that holds most of those neighbors
    novel_quantile: float = 0.8  # of the reference's novelty; a cluster mostly above it drops the images below it

    # Accuracy
    familiar_quantiles: tuple[float, ...] = (0.5, 0.8)  # each bounds the share of familiar images from above
    min_class_images: int = 8  # in the reference, for novelty to be ranked within a predicted class
    agreement_neighbors: int = 5  # labelled reference images that each prediction is compared with
    min_agreement_images: int = 50  # in each set
    min_agreement_fraction: float = 0.5  # of the reference's accuracy, for its agreement to say anything about classes
    transport_iterations: int = 200
    transport_entropy: float = 0.02  # of the Sinkhorn solver, in units of probability: less is more exact, and slower
    max_transport_elements: int = 1 << 20  # images × classes; a larger set is subsampled

    # Selection
    uncertainty_weight: float = 0.5  # of the model's uncertainty, relative to novelty
    cluster_priority_nats: float = 2.0  # added to the rank surprise of a member of a cluster


COMPARISON: Final = ComparisonConfig()
