"""Validates and applies changes to a stream's options."""

from collections.abc import Mapping
from typing import Any

from typica_models.detection.builtin import CONTRAST_ROWS, THUMBNAIL_SIDE
from typica_models.images import compute_visibility_mask
from typica_service.domain.errors import ConflictError, InvalidInputError
from typica_service.domain.options import StreamOptions, get_ignored_polygons, list_masked_presets, merge_options
from typica_service.domain.structs import replace
from typica_service.features.alerts.sources import observe_options
from typica_service.features.drift import references
from typica_service.features.environments.review import enforce_learning_policy
from typica_service.features.objects import lifecycle
from typica_service.features.training.methods import METHODS
from typica_service.storage.transaction import Transaction

IMMUTABLE_AFTER_FIRST_BATCH = ("method", "image_size", "backbone")
MIN_VISIBLE_FRACTION = 0.02
DEFAULT_FALSE_ALARM_RATE = StreamOptions().false_alarm_rate
INSPECTION_FALSE_ALARM_RATE = 0.01  # a hundred good images cannot calibrate a threshold much further into the tail


def validate_changes(current: StreamOptions, changes: Mapping[str, Any]) -> StreamOptions:
    """Returns `current` with `changes` applied. Raises if the options contradict each other."""
    options = merge_options(current, changes)
    if options.lambda0 >= options.lambda1:
        raise InvalidInputError(f"lambda0 ({options.lambda0}) must be below lambda1 ({options.lambda1})")
    METHODS[options.method].validate_options(options)
    if "ignore" in changes and not options.inspect:
        _require_visible_area(options)
    if "zones" in changes and not options.patrol and any(zone.view is not None for zone in options.zones):
        raise InvalidInputError("a zone's `view` is a preset, so it needs `patrol`")
    return options


def _require_visible_area(options: StreamOptions) -> None:
    """Raises if `ignore` hides the rows in which the detector looks for contrast, since the feed would seem blank."""
    for preset in (None, *list_masked_presets(options)):
        mask = compute_visibility_mask(get_ignored_polygons(options, preset), (THUMBNAIL_SIDE, THUMBNAIL_SIDE))
        if mask[CONTRAST_ROWS].mean() < MIN_VISIBLE_FRACTION:
            raise InvalidInputError(
                f"`ignore` must leave at least {MIN_VISIBLE_FRACTION:.0%} of the frame visible, "
                "not counting its top and bottom sixth"
            )


def set_options(transaction: Transaction, changes: Mapping[str, Any]) -> None:
    stream = transaction.stream
    current, options = stream.options, validate_changes(stream.options, changes)
    for name in IMMUTABLE_AFTER_FIRST_BATCH:
        if stream.config.descriptor_version and (value := getattr(current, name)) not in (None, getattr(options, name)):
            raise ConflictError(f"{name} has been {value} since the first batch; erase the stream to change it")
    if options.resolution != current.resolution and (stream.inspection.banks or stream.inspection.sample_sets):
        raise ConflictError(f"its parts were learned at resolution {current.resolution}; erase the stream to change it")
    if options.inspect and stream.config.embedding_dimension:
        raise ConflictError("a stream that began with `embeddings` cannot `inspect`; erase the stream to change it")
    if options.expect is not None and options.expect not in stream.environments:
        raise InvalidInputError(f"stream {stream.name!r} has no environment {options.expect} to expect")
    names = stream.config.explicit_options.union(changes)
    explicit_options = frozenset(name for name in names if getattr(options, name) is not None)
    if "inspect" in changes and "false_alarm_rate" not in explicit_options:
        rate = INSPECTION_FALSE_ALARM_RATE if options.inspect else DEFAULT_FALSE_ALARM_RATE
        options = replace(options, false_alarm_rate=rate)
    transaction.update_parts(config=replace(stream.config, options=options, explicit_options=explicit_options))
    observe_options(transaction, current)
    lifecycle.observe_options(transaction, current)
    enforce_learning_policy(transaction)
    references.apply_options(transaction)
