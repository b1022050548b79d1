"""How many training images each memory bank takes, and how they are encoded.

While a bank's images are stored, each job rebuilds it from all of them, so an image that proves to be of another
product can be removed. Once they have been deleted, later images only extend the bank.
"""

from collections.abc import Sequence

import cv2
import numpy as np

from typica_models.images import Frames, Pixels
from typica_models.inspection import MIN_TRAINING_IMAGES, resize_to_patch_grid
from typica_models.inspection.part_window import may_be_cropped
from typica_models.inspection.patches import compute_grid_size
from typica_service.domain.limits import MIB
from typica_service.storage.records.inspection import BankMetadata
from typica_service.storage.repositories import bank_samples
from typica_service.storage.stream import Stream

STREAMED_CAPACITY, ENROLLED_CAPACITY = 128, 256  # training images of one bank, at the default resolution
DEFAULT_RESOLUTION = 280
MIN_CAPACITY = 32
MAX_STREAM_BYTES = 256 * MIB  # of one stream's samples; above it, those that have been learned are deleted


def encode_sample(frame: Pixels, resolution: int) -> bytes:
    """Encodes losslessly, so that a part marked as good is exactly the one that was flagged.

    The frame is reduced to the inspected size, unless a crop may need its detail or a second resize would change it.
    """
    image = resize_to_patch_grid(frame, resolution)
    height, width = image.shape[:2]
    if may_be_cropped(frame) or compute_grid_size(height / width, resolution) != (height, width):
        image = frame
    return cv2.imencode(".png", image[..., ::-1])[1].tobytes()


def encode_samples(frames: Frames, indices: Sequence[int], resolution: int) -> list[bytes]:
    return [encode_sample(frames[index], resolution) for index in indices]


def decode_sample(png: bytes) -> Pixels:
    image = np.asarray(cv2.imdecode(np.frombuffer(png, np.uint8), cv2.IMREAD_UNCHANGED), np.uint8)
    return np.atleast_3d(image)[..., ::-1].copy()


def get_base_bank(stream: Stream, environment: int, now: float) -> BankMetadata | None:
    """Returns the environment's bank if its training images are gone, so that a job must extend it."""
    bank, sample_set = stream.inspection.banks.get(environment), bank_samples.get_sample_set(stream, environment, now)
    return None if bank and sample_set and bank.sample_set_created_at == sample_set.created_at else bank


def count_training_images(stream: Stream, environment: int, now: float) -> int:
    """Counts the stored samples, and those of the base bank."""
    base_bank = get_base_bank(stream, environment, now)
    return (base_bank.image_count if base_bank else 0) + len(bank_samples.get_samples(stream, environment, now))


def compute_capacity(resolution: int, *, is_enrolled: bool) -> int:
    capacity = ENROLLED_CAPACITY if is_enrolled else STREAMED_CAPACITY
    return min(capacity, max(MIN_CAPACITY, 2 * capacity * DEFAULT_RESOLUTION**2 // resolution**2))


def get_remaining_capacity(stream: Stream, environment: int, now: float, *, is_enrolled: bool) -> int:
    capacity = compute_capacity(stream.options.resolution, is_enrolled=is_enrolled)
    return max(0, capacity - count_training_images(stream, environment, now))


def get_streamed_capacity(stream: Stream, environment: int, now: float) -> int:
    """Returns how many more streamed images to store for `environment`. They are stored before its review too."""
    is_frozen = (
        stream.environments[environment].is_enrolled
        or stream.get_status(environment) == "fault"
        or stream.options.learn == "off"
    )
    has_expected_bank = stream.options.expect is not None and environment in stream.inspection.banks
    if is_frozen or has_expected_bank or is_over_budget(stream, now):  # under `expect`, every image is assigned to it
        return 0
    return get_remaining_capacity(stream, environment, now, is_enrolled=False)


def is_over_budget(stream: Stream, now: float) -> bool:
    return bank_samples.count_bytes(stream, now) > MAX_STREAM_BYTES


def has_unlearned_samples(stream: Stream, environment: int, now: float) -> bool:
    """Returns whether there are stored samples that the bank could use, and does not reflect."""
    sample_set = bank_samples.get_sample_set(stream, environment, now)
    if sample_set is None or sample_set.learned_edit_count == sample_set.edit_count:
        return False
    has_enough = len(sample_set.samples) >= MIN_TRAINING_IMAGES or get_base_bank(stream, environment, now) is not None
    return has_enough and stream.is_trainable(environment)
