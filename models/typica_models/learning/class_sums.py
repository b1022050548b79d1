"""The classifier's sufficient statistics. They cannot forget, do not depend on class order, and can be corrected.

In shapes, E is the dimension of a row of the design matrix: an input vector after `append_fourier_features`.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Self

import torch
from numpy.typing import NDArray
from torch import Tensor

from typica_models.features.fourier import FOURIER_FEATURE_COUNT, append_fourier_features
from typica_models.images import Pixels
from typica_models.learning.classifier import (
    Classifier,
    compute_logit_scale,
    iterate_input_vectors,
    require_same_feature_source,
)
from typica_models.learning.layers import pad_in_place
from typica_models.learning.migrations import upgrade_class_sums_snapshot
from typica_models.learning.open_set import OpenSetBounds
from typica_models.snapshots import DivergenceError, deserialize_snapshot, serialize_snapshot

BASE_RIDGE = 0.05  # trades fit against generalization when there are few images
RIDGE_PER_IMAGE = 1e-6  # keeps the ridge above the rounding error of float32 sums
RIDGE_PER_VARIANCE = 1.5  # for backbone features, which vary in hundreds of directions that are irrelevant to the class
BALANCE_EXPONENT = 0.5  # a class's weight is its rarity to this power: trades rare classes' recall against precision
BALANCE_HALF_COUNT = 3  # images beyond its first at which a class gets half that exponent: limits the harm of typos
MAX_LEVERAGE = 2.0  # an image that was added has less than 1; the excess allows for a re-encoded copy
GRAM_BLOCK_ROWS = 512  # per product: smaller blocks skip more of the lower triangle, in more calls


class ClassSums:
    def __init__(self, device: str = "cpu") -> None:
        self.device = device
        self._reset_statistics()

    def _reset_statistics(self) -> None:
        self.counts: dict[str, int] = {}  # images per class, in the order of the rows of `sums`
        self.backbone_dimension: int | None = None
        self.gram_image_count = 0  # includes the images of removed classes
        self.gram = torch.zeros(0, 0, device=self.device)  # (E, E); only the upper triangle is maintained
        self.sums = torch.zeros(0, 0, device=self.device)  # (classes, E)
        self.squared_norm_sums = torch.zeros(0, device=self.device)  # (classes,), of the input vectors
        self._removed_means: list[Tensor] = []  # (E,) each, times √count: outer products to subtract from `gram`

    def add_images(self, pixels: Pixels, labels: Sequence[str], features: NDArray[Any] | None = None) -> None:
        """Add labeled images. Backbone `features` (N, D) replace `pixels`, either at every call or at none."""
        chunks = self._validate_and_expand(pixels, features, labels)
        self.backbone_dimension = None if features is None else features.shape[1]
        for image_slice, squared_norms, rows in chunks:
            self._add_to_gram(rows)
            self._update_classes(labels[image_slice], squared_norms, rows, 1)

    def correct_labels(
        self, pixels: Pixels, old_labels: Sequence[str], labels: Sequence[str], features: NDArray[Any] | None = None
    ) -> None:
        """Move images that were added under `old_labels`, with the same result as adding them under `labels`."""
        chunks = self._validate_and_expand(pixels, features, old_labels, labels)
        if deficits := Counter(old_labels) - (Counter(self.counts) + Counter(labels)):
            raise ValueError(f"class {next(iter(deficits))!r} has fewer images than old_labels would remove from it")
        factor = self._compute_cholesky(0.0).float()
        for image_slice, squared_norms, rows in chunks:
            # Subtracting a row that was never added would corrupt the fit. Such an image is added to its new class,
            # and the old class loses its mean row instead.
            is_unseen = torch.linalg.solve_triangular(factor, rows.T, upper=False).square().sum(0) > MAX_LEVERAGE
            self._add_to_gram(rows[is_unseen])
            self._update_classes(labels[image_slice], squared_norms, rows, 1)
            for row_index in is_unseen.nonzero()[:, 0].tolist():
                old_label = old_labels[image_slice][row_index]
                class_index, count = list(self.counts).index(old_label), self.counts[old_label]
                rows[row_index] = self.sums[class_index] / count
                squared_norms[row_index] = self.squared_norm_sums[class_index] / count
            self._update_classes(old_labels[image_slice], squared_norms, rows, -1)
        for label in [label for label, count in self.counts.items() if not count]:
            self._pop_class(label)

    def rename_class(self, label: str, new_label: str) -> None:
        """Rename `label`, merging it into `new_label` if that class exists."""
        count, row_sum, squared_norm_sum = self._pop_class(label)
        self._ensure_classes([new_label])
        class_index = list(self.counts).index(new_label)
        self.counts[new_label] += count
        self.sums[class_index] += row_sum
        self.squared_norm_sums[class_index] += squared_norm_sum

    def remove_class(self, label: str) -> None:
        """Remove `label`. Its within-class scatter stays in `gram`, where it acts as slightly more regularization."""
        count, row_sum, _ = self._pop_class(label)
        self._removed_means.append(row_sum / count**0.5)
        if not self.counts:
            self._reset_statistics()

    def solve_classifier(self) -> Classifier:
        if not self.counts:
            raise LookupError("no labelled images yet")
        counts = torch.tensor(list(self.counts.values()), dtype=torch.float64, device=self.device)
        self._subtract_removed_means()
        bounds = self.fit_open_set_bounds()
        frequencies = counts / counts.sum()
        variance = float(frequencies.cpu() @ bounds.variances.double()) if self.backbone_dimension else 0.0
        factor = self._compute_cholesky(RIDGE_PER_VARIANCE * variance)
        # Rarity and the class count are weighted by frequency, so that many mistyped labels hardly change them.
        rarities = (frequencies @ counts / counts).clamp(min=1)
        weights = torch.cholesky_solve(self.sums.double().T, factor)  # (E, classes)
        weights *= rarities ** (BALANCE_EXPONENT * (counts - 1) / (counts - 1 + BALANCE_HALF_COUNT))
        logit_scale = compute_logit_scale(max(2.0, float((frequencies @ -frequencies.log()).exp())))
        return Classifier(list(self.counts), weights.float().cpu(), self.backbone_dimension, logit_scale, bounds)

    def fit_open_set_bounds(self) -> OpenSetBounds:
        counts = torch.tensor(list(self.counts.values()), device=self.device)
        dimension = len(self.gram) - FOURIER_FEATURE_COUNT - 1  # of the input vectors, which are the first columns
        gram = _mirror_upper_triangle(self.gram[:dimension, :dimension])
        return OpenSetBounds.fit(counts, self.sums[:, :dimension], self.squared_norm_sums, gram)

    def to_bytes(self) -> bytes:
        self._subtract_removed_means()
        values = {
            "counts": list(self.counts.items()),
            "backbone_width": self.backbone_dimension,
            "summed": self.gram_image_count,
        }
        triangle = torch.cat([self.gram.new_zeros(0), *(row[index:] for index, row in enumerate(self.gram))])
        tensors = {"triangle": triangle, "sums": self.sums, "squares": self.squared_norm_sums}
        return serialize_snapshot("class sums", values, tensors)

    @classmethod
    def from_bytes(cls, blob: bytes, device: str = "cpu") -> Self:
        values, tensors = deserialize_snapshot("class sums", blob)
        shape = (tensors["sums"].shape[1],) * 2
        gram = torch.zeros(shape).masked_scatter_(torch.ones(shape, dtype=torch.bool).triu_(), tensors["triangle"])
        upgrade_class_sums_snapshot(values, tensors, gram)
        loaded = cls(device)
        loaded.counts, loaded.backbone_dimension = dict(values["counts"]), values["backbone_width"]
        loaded.gram, loaded.gram_image_count = gram.to(device), values["summed"]
        loaded.sums, loaded.squared_norm_sums = (tensors[key].to(device, copy=True) for key in ("sums", "squares"))
        return loaded

    def _validate_and_expand(
        self, pixels: Pixels, features: NDArray[Any] | None, *label_lists: Sequence[str]
    ) -> Iterator[tuple[slice, Tensor, Tensor]]:
        image_count = len(pixels if features is None else features)
        for labels in label_lists:
            if len(labels) != image_count or not image_count:
                raise ValueError(f"{len(labels)} labels for {image_count} images")
        if self.counts:
            require_same_feature_source(self.backbone_dimension, features)
        return _expand_chunks(iterate_input_vectors(pixels, features, self.device))

    def _add_to_gram(self, rows: Tensor) -> None:
        self.gram_image_count += len(rows)
        pad_in_place(self.gram, (rows.shape[1], rows.shape[1]))
        for start in range(0, rows.shape[1], GRAM_BLOCK_ROWS):
            stop = start + GRAM_BLOCK_ROWS
            self.gram[start:stop, start:].addmm_(rows[:, start:stop].T, rows[:, start:])

    def _ensure_classes(self, labels: Sequence[str]) -> None:
        for label in map(str, labels):
            self.counts.setdefault(label, 0)
        pad_in_place(self.sums, (len(self.counts), len(self.gram)))
        pad_in_place(self.squared_norm_sums, (len(self.counts),))

    def _update_classes(self, labels: Sequence[str], squared_norms: Tensor, rows: Tensor, sign: int) -> None:
        """Add `rows` (N, E) to the classes in `labels` if `sign` is 1, or subtract them if it is -1."""
        self._ensure_classes(labels)
        class_indices = {label: index for index, label in enumerate(self.counts)}
        targets = torch.tensor([class_indices[str(label)] for label in labels], device=self.device)
        self.sums.index_add_(0, targets, rows, alpha=sign)
        self.squared_norm_sums.index_add_(0, targets, squared_norms, alpha=sign)
        for label in map(str, labels):
            self.counts[label] += sign

    def _pop_class(self, label: str) -> tuple[int, Tensor, Tensor]:
        """Remove `label`, and return its count, row sum and squared-norm sum. Raises KeyError if it does not exist."""
        mask = torch.tensor([other == label for other in self.counts], dtype=torch.bool, device=self.device)
        statistics = self.counts.pop(label), self.sums[mask][0], self.squared_norm_sums[mask][0]
        self.sums, self.squared_norm_sums = self.sums[~mask], self.squared_norm_sums[~mask]
        return statistics

    def _subtract_removed_means(self) -> None:
        """Downdate `gram` for all removed classes at once, since each attempt costs a Cholesky factorization."""
        if self._removed_means:
            means, self._removed_means = torch.stack(self._removed_means), []
            gram = self.gram.addmm(means.T, means, alpha=-1)
            # After a correction with slightly different images, a class's sum may exceed what `gram` holds of it.
            if self._try_cholesky(gram, -BASE_RIDGE / 2) is not None:
                self.gram = gram

    def _compute_cholesky(self, extra_ridge: float) -> Tensor:
        if (factor := self._try_cholesky(self.gram, extra_ridge)) is None:
            raise DivergenceError("the class sums are not positive definite")
        return factor

    def _try_cholesky(self, gram: Tensor, extra_ridge: float) -> Tensor | None:
        """Return the lower Cholesky factor of the regularized `gram`, or None if it is not positive definite."""
        regularized = _mirror_upper_triangle(gram)
        regularized.diagonal().add_(BASE_RIDGE + RIDGE_PER_IMAGE * self.gram_image_count + extra_ridge)
        factor, error_code = torch.linalg.cholesky_ex(regularized)
        return None if error_code else factor


def _expand_chunks(chunks: Iterator[Tensor]) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Yield each chunk's slice of the images, its vectors' squared norms (n,), and its design-matrix rows (n, E)."""
    start = 0
    for vectors in chunks:
        yield slice(start, start := start + len(vectors)), vectors.square().sum(1), append_fourier_features(vectors)


def _mirror_upper_triangle(upper: Tensor) -> Tensor:
    """Return the symmetric float64 matrix that has the upper triangle of `upper`."""
    matrix = upper.double().triu_()
    matrix += matrix.triu(1).T
    return matrix
