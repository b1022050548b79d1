"""`typica compare` as a Python function."""

from typica_service.features.drift.offline import ComparisonResult, compare_images

__all__ = ["ComparisonResult", "compare_images"]
