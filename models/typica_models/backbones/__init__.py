"""Pretrained image models. Importing this package imports neither torch nor transformers; `load_backbone` does."""

from typing import TYPE_CHECKING

from typica_models.backbones.names import DEFAULT_BACKBONE, BackboneError, is_legacy_version

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone

__all__ = ["DEFAULT_BACKBONE", "BackboneError", "is_legacy_version", "load_backbone"]


def load_backbone(name: str, device: str = "auto", stored_version: str | None = None) -> Backbone:
    """Return the process's one instance of the model `name` on `device`, loading it at the first call.

    `name` is a directory, a Hugging Face repository, or `repository@revision`. A stream passes its `stored_version`,
    so that one created by Typica 0.1.0 keeps that release's preprocessing. Raises BackboneError, which names the model
    and the cause.
    """
    from typica_models.backbones.loading import get_cached_backbone

    return get_cached_backbone(name, device, is_legacy_version(stored_version))
