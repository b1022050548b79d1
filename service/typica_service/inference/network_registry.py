"""The pretrained networks of this process, each loaded on first use. Only the operator decides which may be loaded."""

import asyncio
from typing import TYPE_CHECKING

from typica_models.backbones import BackboneError, is_legacy_version, load_backbone
from typica_models.detection import Descriptor, load_descriptor
from typica_models.inspection import PATCH_SIDE
from typica_service.domain.errors import ConflictError, InvalidInputError
from typica_service.domain.settings import Settings
from typica_service.storage.records.streams import StreamConfig
from typica_service.storage.stream import Stream

if TYPE_CHECKING:
    from typica_models.backbones.network import Backbone


class NetworkRegistry:
    def __init__(self, settings: Settings, device: str) -> None:
        self._allowed_names, self._inspection_name = settings.backbones, settings.inspection_backbone
        self._content_name, self._device = settings.content_backbone, device
        self._descriptors = {("builtin", False): load_descriptor("builtin")}
        self._inspection_backbone: Backbone | None = None
        self._loading_lock = asyncio.Lock()

    async def load_descriptor(self, name: str, stored_version: str | None = None) -> Descriptor:
        key = name, is_legacy_version(stored_version)
        if key not in self._descriptors:
            if name not in self._allowed_names:
                choices = ", ".join(["builtin", *self._allowed_names])
                raise InvalidInputError(f"backbone {name!r} is not in TYPICA_BACKBONES; this server allows: {choices}")
            async with self._loading_lock:
                try:
                    self._descriptors[key] = await asyncio.to_thread(
                        load_descriptor, name, self._device, stored_version
                    )
                except BackboneError as error:
                    raise InvalidInputError(str(error)) from error
        return self._descriptors[key]

    async def load_stream_descriptor(self, config: StreamConfig) -> Descriptor:
        """Raises ConflictError if the weights differ from those that the stream's environments were fitted with."""
        descriptor = await self.load_descriptor(config.options.backbone, config.descriptor_version)
        if config.descriptor_version not in (None, descriptor.version):
            raise ConflictError(
                f"stream {config.name!r} was measured with descriptor {config.descriptor_version}, "
                f"but this server has {descriptor.version}; restore that one, or start another stream"
            )
        return descriptor

    async def load_inspection_backbone(self) -> Backbone:
        if self._inspection_backbone is None:
            async with self._loading_lock:
                self._inspection_backbone = await asyncio.to_thread(self._load_patch_backbone)
        return self._inspection_backbone

    async def load_stream_inspection_backbone(self, stream: Stream) -> Backbone:
        """Raises ConflictError if the weights differ from those that the stream's memory banks were built with."""
        backbone = await self.load_inspection_backbone()
        for bank in stream.inspection.banks.values():
            if bank.backbone_version != backbone.version:
                raise ConflictError(
                    f"stream {stream.name!r} learned its parts with {bank.backbone_version}, but {backbone.name} is "
                    f"{backbone.version}; restore TYPICA_INSPECTION_BACKBONE, or start another stream"
                )
        return backbone

    async def load_content_backbone(self) -> Backbone:
        """Raises BackboneError. It takes no lock, so that a slow download delays no request."""
        return await asyncio.to_thread(load_backbone, self._content_name, self._device)

    def _load_patch_backbone(self) -> Backbone:
        try:
            backbone = load_backbone(self._inspection_name, self._device)
            if backbone.patch_side != PATCH_SIDE:
                raise BackboneError(f"{backbone.name} has patches of {backbone.patch_side}, not {PATCH_SIDE}")
        except BackboneError as error:
            raise InvalidInputError(f"inspection has no backbone: {error}") from error
        return backbone
