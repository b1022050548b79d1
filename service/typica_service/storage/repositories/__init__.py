"""Typed access to the keys that a stream has besides its state: a module for each kind of data.

Writes are added to a `Transaction`. A module whose keys are not tracked by `storage.retention` declares them with
`@declare_keys`, and erasure deletes whatever has been declared.
"""

import pkgutil
from collections.abc import Callable, Iterable
from importlib import import_module

from typica_service.storage.stream import Stream

type KeyLister = Callable[[Stream], Iterable[str]]

_key_listers: list[KeyLister] = []


def declare_keys(lister: KeyLister) -> KeyLister:
    _key_listers.append(lister)
    return lister


def list_stream_keys(stream: Stream) -> list[str]:
    for module in pkgutil.iter_modules(__path__, f"{__name__}."):
        import_module(module.name)
    return [key for lister in _key_listers for key in lister(stream)]
