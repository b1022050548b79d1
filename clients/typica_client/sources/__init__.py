"""Directories, videos, cameras and array files, each read as a sequence of batches."""

from typica_client.sources.base import Batch, Source, SourceOptions, StreamInfo
from typica_client.sources.factory import open_sources

__all__ = ["Batch", "Source", "SourceOptions", "StreamInfo", "open_sources"]
