"""The tuned constants of drift environments.

A surprise is -log p, in nats. Autocorrelation is between images that arrive together, which no window averages out.
"""

from typing import Final

from msgspec import Struct


class DriftConfig(Struct, frozen=True):
    # Fitting
    max_fit_images: int = 4096  # after which the fit is fixed: more fit better, and absorb more slow drift undetected
    exit_fit_images: int = 1024  # from which the fit is fixed when the stream leaves the environment
    refit_growth_ratio: float = 1.4  # of the image counts of consecutive fits
    cell_range_images: int = 1024  # the latest images to which the cells' ranges are fitted
    cell_range_quantile: float = 0.02  # of those that are left out at each end
    min_deviation: float = 0.01  # in the descriptor's units: a smaller difference in a dimension counts as none
    fold_count: int = 8  # more hold out less, so they calibrate closer to the final fit, and cost more
    ridge_weight: float = 0.25  # × dimensions / images: more is steadier on few images, less detects finer changes
    min_ridge: float = 0.003  # in units of a dimension's variance

    # A backbone's nearest neighbours
    max_reference_vectors: int = 1024  # more rank better, and take more storage
    neighbour_count: int = 3
    min_neighbour_distance: float = 1e-3  # cosine distance

    # The tests on a window
    axis_count: int = 6  # principal axes tested separately, because whitening hides changes in the mix of classes
    alarm_fractions: tuple[float, ...] = (0.35, 0.2, 0.2, 0.25)  # of false alarms: direction, axes, radius, outliers
    outlier_ranks: tuple[tuple[int, int], ...] = ((1, 0), (3, 8), (8, 32))  # order statistic, and images that it needs
    clip_deviations: int = 3  # standard deviations at which one image's contribution is clipped
    min_direction_variance: float = 0.5  # of the unit vectors, where 1 is expected
    min_axis_variance: float = 0.5  # per axis, where 1 is expected
    min_radius_variance: float = 0.5  # of the z-scores, where 1 is expected

    # Calibration
    prior_autocorrelation: float = 5.0  # over the image count: 1 for the error of the mean, and the rest as a margin
    autocorrelation_images: int = 32  # per block in which autocorrelation is measured
    min_autocorrelation_blocks: int = 4
    chance_inflation_errors: float = 1.5  # standard errors of variance inflation that are put down to chance
    certain_inflation: float = 3.0  # variance ratio at which that allowance has faded to 0
    freedom_factor: float = 0.8  # on the degrees of freedom: unequal variances make the far tail heavier
    tail_fraction: float = 0.05  # of the held-out radii that set the slope of the extrapolated tail
    min_tail_images: int = 4
    tail_slope_range: tuple[float, float] = (0.02, 2.0)  # log squared radius per nat
    heavy_tail_nats: float = 3.0  # past the farthest image seen, after which the tail is heavy, as real outliers are

    # The CUSUM
    allowance_nats: float = 2.0  # per block, where 1 is expected: less detects smaller shifts, and delays confirmation
    max_blocks_per_pass: int = 16  # scored in one matrix product
    heading_average_blocks: int = 4  # time constant of the moving average of the headings
    heading_agreement: float = 0.5  # fraction of that average that a block must repeat for the average to count
    heading_autocorrelation: float = 0.002  # added for the test on that average
    heading_autocorrelation_weight: float = 2.0  # factor on the measured autocorrelation, added likewise
    chance_misfit_blocks: int = 2  # before a change, that do not move its start back

    # Confirmation of a change
    min_shift_images: int = 64  # that a clear shift must last
    max_shift_images: int = 768  # that confirm any significant shift
    clear_shift_surprise_ratio: float = 3.0  # to the threshold, from which a shift is clear
    shift_evidence: int = 900  # images × effect size × degrees of freedom: more lets slight shifts last longer
    doubling_autocorrelation: float = 0.002  # that doubles it, for an environment that often strays and returns
    max_extra_evidence_ratio: float = 4.0  # to `shift_evidence`, that autocorrelation can add
    plateau_ratio: float = 0.92  # of the distance in a path's middle third to its last; a linear ramp gives 0.74
    plateau_effect_ratio: float = 0.92**3  # of the effect size in a window's first half to its second
    path_start_divisor: float = 3.0  # a path starts where the distance exceeds the final distance over this
    min_path_third_blocks: int = 3  # a shorter path is a jump, and needs no plateau
    split_margin_nats: float = 2.0  # over the threshold, for a change point inside a window
    min_split_fraction: float = 0.1  # of a window's variance, or of its squared shift, by which its parts must differ
    split_freedom_images: int = 256  # the latest, from which that test's degrees of freedom are estimated

    # Returns
    min_ranking_blocks: int = 4  # from which the whole stationary suffix ranks the candidates, not its last block
    min_return_images: int = 12
    return_surprise_nats: float = 2.0  # the maximum, before the allowance per image
    return_images_per_nat: int = 20  # of that allowance
    return_margin_nats: float = 4.0  # by which a return must fit better than the current environment

    # The density that assigns single images
    density_rank: int = 10  # more is more accurate, and takes more time per environment
    density_freedom: float = 8.0  # of the Student distribution: fewer tolerate distant images more
    density_temperature: float = 4.0  # divisor that undoes counting dependent dimensions as separate evidence


DRIFT: Final = DriftConfig()
