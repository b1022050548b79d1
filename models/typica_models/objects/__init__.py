"""Detection of objects that appear in a fixed camera's zones, or are removed from them, by background subtraction."""

from typica_models.objects.detector import ObjectDetector
from typica_models.objects.regions import compute_box
from typica_models.objects.tracked_object import TrackedObject
from typica_models.objects.view_model import ViewModel
from typica_models.objects.window import Sample, SampleWindow
from typica_models.objects.zones import Zone, ZoneLayout

__all__ = [
    "ObjectDetector",
    "Sample",
    "SampleWindow",
    "TrackedObject",
    "ViewModel",
    "Zone",
    "ZoneLayout",
    "compute_box",
]
