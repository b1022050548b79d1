"""Change detection without a reference set: a descriptor maps images to rows, and a tracker assigns environments."""

from typica_models.detection.builtin import BuiltinDescriptor
from typica_models.detection.descriptor import Descriptor, FeatureBatch
from typica_models.detection.options import TrackerOptions
from typica_models.detection.tracker import Tracker

__all__ = ["Descriptor", "FeatureBatch", "Tracker", "TrackerOptions", "load_descriptor"]


def load_descriptor(name: str, device: str = "auto", stored_version: str | None = None) -> Descriptor:
    """`name` is "builtin", or the Hugging Face name or the directory of an image model."""
    if name == "builtin":
        return BuiltinDescriptor()
    from typica_models.detection.backbone import BackboneDescriptor  # imports torch and transformers

    return BackboneDescriptor(name, device, stored_version)
