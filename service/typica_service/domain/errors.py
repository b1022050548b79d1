"""The errors that a request or a process start can end with. `api.error_responses` gives each its HTTP status."""


class ApiError(Exception):
    """A rejected request. Its message names the cause and is shown to the client."""

    image_index: int | None = None  # of the image that caused the error, if one did


class UnauthorizedError(ApiError):
    """The API key is missing or wrong."""


class BasicAuthRequiredError(UnauthorizedError):
    """A browser opened a page that needs the API key as its password."""


class ForbiddenError(ApiError):
    """The key or the origin does not permit this request."""


class NotFoundError(ApiError):
    """The resource never existed."""


class ConflictError(ApiError):
    """The request is valid, but the stream's state does not allow it."""


class GoneError(ApiError):
    """The resource existed, and has expired or been deleted."""


class TooLargeError(ApiError):
    """The request exceeds a stated limit."""


class UnsupportedMediaTypeError(ApiError):
    """The body has a content type that no decoder accepts."""


class InvalidInputError(ApiError):
    """The body or a parameter is malformed or out of range."""


class QueueFullError(ApiError):
    """The worker must catch up before the stream accepts more."""


class UnavailableError(ApiError):
    """A temporary failure: the same request may succeed later."""


class ClientDisconnectedError(ApiError):
    """The client closed its connection before the reply was ready."""


class FatalError(Exception):
    """A one-line reason why a process cannot start. Restarting it would not help."""

    exit_code = 78  # EX_CONFIG
