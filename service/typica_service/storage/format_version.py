"""The version of the stored data format."""

from typica_service.domain.errors import FatalError

FORMAT_VERSION = 3


def require_supported_format(stored_version: str, location: str) -> None:
    """Raises FatalError if the data at `location` was written by a newer release."""
    version = stored_version.strip()
    if not version.isdecimal() or int(version) > FORMAT_VERSION:
        raise FatalError(
            f"{location} holds format {version}, but this release reads up to {FORMAT_VERSION}: upgrade Typica"
        )
