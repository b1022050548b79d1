"""Compares a current set of images with a reference set: drift, its causes, estimated accuracy, and what to label.

Every function is pure, and works on vectors. Start at `analysis.compare_sets`.
"""

from typica_models.comparison.analysis import MIN_SET_IMAGES, Cluster, Comparison, compare_sets
from typica_models.comparison.selection import select_for_labelling
from typica_models.comparison.sets import ImageSet, View

__all__ = ["MIN_SET_IMAGES", "Cluster", "Comparison", "ImageSet", "View", "compare_sets", "select_for_labelling"]
