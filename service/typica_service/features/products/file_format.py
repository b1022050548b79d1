"""A product file: `MAGIC`, a format byte, the SHA-256 of the rest, and a `ProductFile` in MessagePack.

Its models are safetensors and MessagePack, so reading a file runs no code.
"""

import hashlib
from typing import Annotated

import msgspec
from msgspec import Meta

from typica_service.domain.errors import InvalidInputError
from typica_service.domain.options import StreamOptions
from typica_service.storage.records.base import Record

MAGIC = b"\x89TYPICA-PRODUCT\n"
FORMAT_VERSION = 1
CHECKSUM_BYTES = 32
MAX_TIMESTAMP = 2**37  # Unix seconds, within the years that a datetime can hold

Count = Annotated[int, Meta(ge=0, le=2**53)]
Version = Annotated[str, Meta(max_length=1024)]


class ExportedFeedback(Record, frozen=True):
    label: str | None  # None for a part that was accepted as good
    time: Annotated[float, Meta(ge=0, le=MAX_TIMESTAMP)]
    digest: Annotated[bytes, Meta(max_length=32)]
    image_id: str | None
    patches: bytes


class ExportedEnvironment(Record, frozen=True):
    memory_bank: bytes
    image_count: Count  # that the bank was built from
    detector_model: bytes
    feedback: list[ExportedFeedback]


class ProductFile(Record, frozen=True):
    name: Annotated[str, Meta(max_length=200)] | None
    options: StreamOptions  # those of the source stream that affect scores and verdicts; the others have defaults
    backbone_version: Version  # of the inspection backbone
    descriptor_version: Version
    environments: Annotated[list[ExportedEnvironment], Meta(min_length=1)]  # several if the product was merged


def encode_product(product: ProductFile) -> bytes:
    payload = product.to_bytes()
    return b"".join([MAGIC, bytes([FORMAT_VERSION]), hashlib.sha256(payload).digest(), payload])


def decode_product(data: bytes) -> ProductFile:
    if not data.startswith(MAGIC):
        raise InvalidInputError("the body is not a product file; send an exported file as the whole body")
    version, content = data[len(MAGIC) : len(MAGIC) + 1], data[len(MAGIC) + 1 :]
    checksum, payload = content[:CHECKSUM_BYTES], content[CHECKSUM_BYTES:]
    if hashlib.sha256(payload).digest() != checksum:
        raise InvalidInputError("the product file is damaged or incomplete: its checksum does not match")
    if version[0] != FORMAT_VERSION:
        raise InvalidInputError(f"the product file has format {version[0]}, and this server reads {FORMAT_VERSION}")
    try:
        return ProductFile.from_bytes(payload)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InvalidInputError(f"the product file is invalid: {error}") from None
