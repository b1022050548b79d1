"""The client's exceptions. Each message is one line that names the cause."""


class TypicaError(Exception):
    """The base class. Raised directly for an input or a reply that the client cannot use."""


class Unreachable(TypicaError):
    """The request got no response."""


class Refused(TypicaError):
    """An HTTP error response. A refused batch changes nothing. `image` is an invalid image's index."""

    def __init__(self, status: int, detail: str, retry_after: float | None = None, image: int | None = None) -> None:
        super().__init__(status, detail, retry_after, image)
        self.status = status
        self.detail = detail
        self.retry_after = retry_after
        self.image = image

    def __str__(self) -> str:
        return f"{self.detail} (HTTP {self.status})"
