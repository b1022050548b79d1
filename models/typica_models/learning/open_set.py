"""Open-set recognition: a bound on each class in feature space, outside which an image is of no known class."""

from typing import NamedTuple, Self

import torch
from torch import Tensor, nn

from typica_models.learning.layers import pad_in_place

BASE_Z_SCORE = 1.1  # of an inlier's squared distance to its class mean: trades false accepts against false rejects
Z_SCORE_PER_MARGIN = 3.0  # added for an image with a clear top class; bounded, since some outliers have one too
RELATIVE_STD_RANGE = (0.1, 0.5)  # clamps the estimate, which is unreliable with few images
POOLED_PRIOR_IMAGES = 4  # a class's variance is shrunk toward the pooled one, with the weight of this many images
TOTAL_VARIANCE_PRIOR = 0.25  # and the pooled one toward this fraction of the total variance, with the weight of one
CANDIDATE_COUNT = 3  # top classes tried, since the first is often wrong on hard problems
MIN_NORM_RATIO = 0.25  # of a class's mean squared norm. A blank image has less, yet is near any varied class's mean
MIN_VARIANCE = 0.01  # a static camera's classes have almost none, and a change of lighting must not make outliers


class OpenSetBounds(NamedTuple):
    means: Tensor  # (classes, D)
    variances: Tensor  # (classes,): the expected squared distance from a new image of the class to its mean
    mean_squared_norms: Tensor  # (classes,)
    relative_std: Tensor  # (): the standard deviation of that squared distance, divided by its expectation

    @classmethod
    def fit(cls, counts: Tensor, sums: Tensor, squared_norm_sums: Tensor, gram: Tensor) -> Self:
        """Fit to per-class `counts`, `sums` (classes, D) and `squared_norm_sums`, and the overall `gram` (D, D)."""
        counts, sums, squared_norm_sums, gram = (tensor.double() for tensor in (counts, sums, squared_norm_sums, gram))
        means, degrees_of_freedom = sums / counts[:, None], (counts - 1).sum()
        scatters = (squared_norm_sums - (sums * means).sum(1)).clamp(min=0)
        total_variance = squared_norm_sums.sum() / counts.sum() - (sums.sum(0) / counts.sum()).square().sum()
        pooled = (scatters.sum() + TOTAL_VARIANCE_PRIOR * total_variance) / (degrees_of_freedom + 1)
        variances = (scatters + POOLED_PRIOR_IMAGES * pooled) / (counts - 1 + POOLED_PRIOR_IMAGES) * (1 + 1 / counts)
        # A Gaussian's squared distances have variance 2·tr(Σ²), which is relatively smaller in more dimensions.
        within_scatter = gram - sums.T @ means
        relative_variance = 2 * (
            within_scatter.square().sum() / within_scatter.trace().square() - 1 / degrees_of_freedom
        )
        relative_std = relative_variance.sqrt().nan_to_num(RELATIVE_STD_RANGE[1]).clamp(*RELATIVE_STD_RANGE)
        fields = means, variances.clamp(min=MIN_VARIANCE), squared_norm_sums / counts, relative_std
        return cls(*(tensor.float().cpu() for tensor in fields))

    def find_inliers(self, vectors: Tensor, scores: Tensor, margins: Tensor) -> Tensor:
        """Return (N,): whether each of `vectors` (N, D) is within the bound of one of its top classes by `scores`.

        `margins` (N, 1) range from 0, where the top two classes tie, to 1.
        """
        candidates = scores.topk(min(CANDIDATE_COUNT, scores.shape[1])).indices  # (N, K)
        squared_distances = torch.square(vectors[:, None] - self.means[candidates]).sum(2)
        max_z_scores = BASE_Z_SCORE + Z_SCORE_PER_MARGIN * margins
        is_near = squared_distances <= self.variances[candidates] * (1 + self.relative_std * max_z_scores)
        has_min_norm = vectors.square().sum(1, keepdim=True) >= MIN_NORM_RATIO * self.mean_squared_norms[candidates]
        return (is_near & has_min_norm).any(1)


class ClassMoments(nn.Module):
    """The sufficient statistics of `OpenSetBounds`, for a classifier that does not keep them itself."""

    counts: Tensor  # (classes,)
    sums: Tensor  # (classes, D)
    squared_norm_sums: Tensor  # (classes,)
    gram: Tensor  # (D, D)

    def __init__(self) -> None:
        super().__init__()
        for name, axis_count in (("counts", 1), ("sums", 2), ("squared_norm_sums", 1), ("gram", 2)):
            self.register_buffer(name, torch.zeros((0,) * axis_count))

    def add_vectors(self, vectors: Tensor, targets: Tensor, class_count: int) -> None:
        for total, terms in (
            (self.counts, torch.ones_like(vectors[:, 0])),
            (self.sums, vectors),
            (self.squared_norm_sums, vectors.square().sum(1)),
        ):
            pad_in_place(total, (class_count, *terms.shape[1:]))
            total.index_add_(0, targets, terms)
        pad_in_place(self.gram, (vectors.shape[1], vectors.shape[1]))
        self.gram.addmm_(vectors.T, vectors)

    def find_inliers(self, vectors: Tensor, scores: Tensor, margin: float) -> Tensor:
        """Like `OpenSetBounds.find_inliers`. A top class with no statistics, as from Typica 0.1.0, has no bound."""
        bounded = self.counts.nonzero()[:, 0]
        is_unbounded = ~torch.isin(scores.argmax(1), bounded).cpu()
        if not len(bounded):
            return is_unbounded
        bounds = OpenSetBounds.fit(self.counts[bounded], self.sums[bounded], self.squared_norm_sums[bounded], self.gram)
        return is_unbounded | bounds.find_inliers(vectors.cpu(), scores[:, bounded].cpu(), torch.tensor(margin))
