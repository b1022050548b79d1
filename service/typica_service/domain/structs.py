"""`replace` for msgspec structs, with its keyword arguments type-checked."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from dataclasses import replace  # mypy checks this function's keywords against the struct's fields
else:
    from msgspec.structs import replace

__all__ = ["replace"]
