"""The stated limits. Each is also a `TYPICA_*` variable."""

from pydantic import Field
from pydantic_settings import BaseSettings, SettingsConfigDict

MIB = 1 << 20


class Limits(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="TYPICA_", env_ignore_empty=True, frozen=True)

    max_body_bytes: int = Field(default=128 * MIB, gt=0, description="Size of one request body")
    max_bytes_in_flight: int = Field(default=512 * MIB, gt=0, description="Size of all the bodies in one API process")
    max_images: int = Field(default=8192, gt=0, description="Images in one request")
    max_image_pixels: int = Field(default=120_000_000, gt=0, description="Pixels in one image")
    max_request_pixels: int = Field(default=2_500_000_000, gt=0, description="Decoded pixels in one request")
    max_unpacked_bytes: int = Field(default=512 * MIB, gt=0, description="Size of an npz body once unpacked")
    max_json_values: int = Field(default=16_000_000, gt=0, description="Numbers in the nested arrays of one JSON body")
    max_working_pixels: int = Field(
        default=8192 * 64 * 64, gt=0, description="Pixels in one request, at the working size"
    )
    max_label_length: int = Field(default=256, gt=0, description="Characters in a label")
    max_id_length: int = Field(default=1024, gt=0, description="Characters in an image's id")
    max_classes: int = Field(
        default=1000, gt=0, description="Distinct labels in one stream, and columns of `probabilities`"
    )
    max_embedding_dimension: int = Field(default=4096, gt=1, description="Values in a row of `embeddings`")
    max_streams: int = Field(default=256, gt=0, description="Streams")
    max_environments: int = Field(default=256, gt=0, description="Environments in one stream")
    max_pins: int = Field(default=16, gt=0, description="Pinned model versions in one stream")
    max_queue_bytes: int = Field(
        default=256 * MIB, gt=0, description="Labelled or `cult` batches waiting in one stream"
    )
