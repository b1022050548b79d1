"""A typed client for a Typica server. It imports no torch."""

from typica_client import replies
from typica_client.client import Client
from typica_client.errors import Refused, TypicaError, Unreachable

__all__ = ["Client", "Refused", "TypicaError", "Unreachable", "replies"]
