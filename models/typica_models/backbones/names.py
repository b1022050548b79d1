"""Backbone names and versions, and the resolution of a name to a directory."""

from pathlib import Path
from typing import Final

DEFAULT_BACKBONE: Final = "facebook/dinov2-small"
PINNED_REVISIONS: Final = {DEFAULT_BACKBONE: "ed25f3a31f01632728cabb09d1542f84ab7b0056"}
DOWNLOAD_PATTERNS: Final = ("config.json", "*processor_config.json", "model*.safetensors*")  # no code, no pickles
VERSION_PREFIX: Final = "backbone-2-"
LEGACY_VERSION_PREFIX: Final = "backbone-1-"  # of the versions that Typica 0.1.0 stored, which hash only parameters


class BackboneError(ValueError):
    """A model is unavailable, or cannot be run correctly."""


def is_legacy_version(version: str | None) -> bool:
    return version is not None and version.startswith(LEGACY_VERSION_PREFIX)


def fetch_model_directory(name: str) -> Path:
    """Return the directory of the model `name`, downloading it into the Hugging Face cache if necessary."""
    if (directory := Path(name).expanduser()).is_dir():
        return directory
    if name.startswith(("/", ".", "~")):
        raise BackboneError(f"directory {name} does not exist")
    from huggingface_hub import errors, snapshot_download

    repository, _, revision = name.partition("@")
    revision = revision or PINNED_REVISIONS.get(repository, "main")
    try:
        return Path(snapshot_download(repository, revision=revision, allow_patterns=list(DOWNLOAD_PATTERNS)))
    except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError, errors.HFValidationError) as error:
        raise BackboneError(
            f"{name} is neither a directory nor a Hugging Face model that this user can read"
        ) from error
    except Exception as error:  # huggingface_hub does not wrap the errors of its HTTP transport
        raise BackboneError(
            f"{name} could not be downloaded ({type(error).__name__}). On a machine with a network, run "
            f"`hf download {repository} --revision {revision} --local-dir DIRECTORY`, copy it to the server, and "
            "name it in TYPICA_INSPECTION_BACKBONE (for `inspect`) or in TYPICA_BACKBONES and the `backbone` option"
        ) from error
