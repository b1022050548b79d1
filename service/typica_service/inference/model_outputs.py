"""Checks a batch's `embeddings` and `probabilities` against what its stream has fixed."""

from typica_service.domain.errors import InvalidInputError
from typica_service.imaging.decoding import DecodedBatch
from typica_service.imaging.decoding.model_outputs import build_row_error
from typica_service.storage.records.streams import StreamConfig


def find_output_mismatch(config: StreamConfig, decoded: DecodedBatch) -> InvalidInputError | None:
    """Returns the error for a batch that the stream of `config` cannot take."""
    options, dimension, class_count = config.options, decoded.embedding_dimension, decoded.class_count
    if dimension and (options.method != "auto" or options.inspect or options.backbone != "builtin"):
        return InvalidInputError("`embeddings` need a stream with method auto, and without `inspect` or a `backbone`")
    if config.descriptor_version and dimension != config.embedding_dimension:
        if not dimension:
            return InvalidInputError(f"stream {config.name!r} began with `embeddings`, so every request needs them")
        if not config.embedding_dimension:
            return InvalidInputError(f"stream {config.name!r} began without `embeddings`: send them to a new stream")
        problem = f"has {dimension} values, and the stream's first batch had {config.embedding_dimension}"
        return build_row_error("embeddings", 0, problem)
    if class_count and config.class_count not in (None, class_count):
        problem = f"has {class_count} values, and the stream's first had {config.class_count}"
        return build_row_error("probabilities", 0, problem)
    return None
