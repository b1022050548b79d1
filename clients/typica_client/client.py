"""The HTTP client, with one method for each route."""

import os
import uuid
from collections.abc import Sequence
from typing import Any, Literal, Self
from urllib.parse import quote

import httpx
import msgspec
import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from typica_client import record_replies, replies
from typica_client.alert_replies import Alert, Alerts, AlertStatus, DailyPeriod, Silence, Silences
from typica_client.connection import Connection
from typica_client.drift_replies import Drift, Selection
from typica_client.errors import TypicaError
from typica_client.object_replies import ZoneObject, ZoneObjects
from typica_client.polling import poll_until
from typica_client.request_bodies import (
    NPY_MEDIA_TYPE,
    ImageInput,
    Images,
    Layout,
    RequestBody,
    Strings,
    Timestamp,
    Timestamps,
    encode_body,
    parse_timestamp,
)
from typica_client.responses import decode_array, decode_embeddings, decode_image, decode_reply

DEFAULT_URL = "http://127.0.0.1:8000"


class Client:
    """One stream on one server. Threads may share it.

    `url`, `stream` and `api_key` default to TYPICA_URL, TYPICA_STREAM and TYPICA_API_KEY. A request that fails with a
    transient error, such as a lost connection, a full queue or no model yet, is retried for `retry_for` seconds.
    `timeout` applies to each attempt.
    """

    def __init__(
        self,
        url: str | None = None,
        stream: str | None = None,
        *,
        api_key: str | None = None,
        timeout: float = 120,
        retry_for: float = 60,
    ) -> None:
        self.stream = stream or os.environ.get("TYPICA_STREAM") or "default"
        self.retry_for = retry_for
        self._connection = Connection(
            url or os.environ.get("TYPICA_URL") or DEFAULT_URL, api_key or os.environ.get("TYPICA_API_KEY"), timeout
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    @property
    def url(self) -> str:
        return self._connection.url

    # Images

    def send(
        self,
        images: Images | None = None,
        *,
        embeddings: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        labels: Strings | None = None,
        ids: Strings | None = None,
        times: Timestamps | None = None,
        layout: Layout | None = None,
        idempotency_key: str | None = None,
    ) -> replies.BatchReply:
        """Ingests one batch. Every retry has the same `idempotency_key`, so the batch is counted once."""
        body = encode_body(
            images, layout, times=times, labels=labels, ids=ids, embeddings=embeddings, probabilities=probabilities
        )
        return decode_reply(
            self._post_body("/batches", body, _create_idempotency_header(idempotency_key)), replies.BatchReply
        )

    def judge(
        self,
        images: Images | None = None,
        *,
        embeddings: ArrayLike | None = None,
        ids: Strings | None = None,
        expect: int | None = None,
        layout: Layout | None = None,
    ) -> replies.JudgementReply:
        """Returns the environment that `images` fit, if any, or how well they fit `expect`. Read-only."""
        body = encode_body(images, layout, ids=ids, embeddings=embeddings)
        return decode_reply(self._post_body("/environment", body, expect=expect), replies.JudgementReply)

    def embed(
        self,
        images: Images,
        *,
        space: replies.Space | None = None,
        model_version: int | None = None,
        layout: Layout | None = None,
    ) -> replies.Embeddings:
        """Returns the VAE's latents, or with `space="backbone"` the backbone's unit vectors."""
        body = encode_body(images, layout)
        return decode_embeddings(
            self._post_body("/embed", body, {"Accept": NPY_MEDIA_TYPE}, space=space, model_version=model_version)
        )

    def embed_batch(self, batch_id: str | None = None, *, model_version: int | None = None) -> replies.Embeddings:
        """Returns the embeddings of the recent batch `batch_id`; by default, the latest."""
        params = {"batch_id": batch_id, "model_version": model_version}
        return decode_embeddings(self._send_request("GET", "/embed", params, headers={"Accept": NPY_MEDIA_TYPE}))

    def reconstruct(self, images: Images, *, layout: Layout | None = None) -> NDArray[np.float32]:
        """Returns the VAE's reconstructions: (N, H, W, C) in 0..1, at its working size."""
        return decode_array(self._post_body("/reconstruct", encode_body(images, layout=layout)))

    def explain(
        self,
        image: ImageInput,
        *,
        environment: int | None = None,
        expect: int | None = None,
        overlay: bool = False,
        layout: Layout | None = None,
    ) -> Image.Image:
        """Returns an anomaly heat map, drawn on `image` if `overlay`; by default, for the most probable environment."""
        body = encode_body([image], layout)
        return decode_image(
            self._post_body("/explain", body, environment=environment, expect=expect, overlay=overlay or None)
        )

    # Classes

    def classify(
        self,
        images: Images | None = None,
        *,
        embeddings: ArrayLike | None = None,
        top: int | None = None,
        layout: Layout | None = None,
    ) -> replies.Classes:
        body = encode_body(images, layout, embeddings=embeddings)
        return decode_reply(self._post_body("/classify", body, top=top), replies.Classes)

    def classes(self) -> list[replies.LearnedClass]:
        return self._get_reply("/classes", replies.LearnedClasses).classes

    def correct(
        self,
        images: Images,
        *,
        old_labels: Strings,
        labels: Strings,
        layout: Layout | None = None,
        idempotency_key: str | None = None,
    ) -> list[replies.LearnedClass]:
        """Calls `send_corrections`, and returns only the classes."""
        return self.send_corrections(
            images, old_labels=old_labels, labels=labels, layout=layout, idempotency_key=idempotency_key
        ).classes

    def send_corrections(
        self,
        images: Images | None = None,
        *,
        embeddings: ArrayLike | None = None,
        old_labels: Strings,
        labels: Strings,
        layout: Layout | None = None,
        idempotency_key: str | None = None,
    ) -> replies.CorrectionReply:
        """Moves `images`, which were sent before, from `old_labels` to `labels`, unless they were moved already."""
        body = encode_body(images, layout, labels=labels, old_labels=old_labels, embeddings=embeddings)
        return decode_reply(
            self._post_body("/corrections", body, _create_idempotency_header(idempotency_key)), replies.CorrectionReply
        )

    def rename_class(self, label: str | int, new: str | int) -> list[replies.LearnedClass]:
        """Renames `label`, or merges it into `new` if that exists. Returns the remaining classes."""
        response = self._send_request("PATCH", f"/classes/{_quote_path_segment(label)}", json={"label": str(new)})
        return decode_reply(response, replies.LearnedClasses).classes

    def delete_class(self, label: str | int) -> list[replies.LearnedClass]:
        return decode_reply(
            self._send_request("DELETE", f"/classes/{_quote_path_segment(label)}"), replies.LearnedClasses
        ).classes

    # Parts and references

    def enrol(
        self,
        images: Images | None,
        name: str,
        *,
        embeddings: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        labels: Strings | None = None,
        ids: Strings | None = None,
        layout: Layout | None = None,
        idempotency_key: str | None = None,
    ) -> replies.Environment:
        """Makes 8 or more images a `normal` environment, which streamed images never alter.

        `labels` are column indices of `probabilities`. With both, `get_drift` estimates the model's accuracy.
        """
        body = encode_body(images, layout, embeddings=embeddings, probabilities=probabilities, labels=labels, ids=ids)
        response = self._post_body("/environments", body, _create_idempotency_header(idempotency_key), name=name)
        return decode_reply(response, replies.Environment)

    def add_images(
        self,
        environment: int,
        images: Images | None = None,
        *,
        embeddings: ArrayLike | None = None,
        probabilities: ArrayLike | None = None,
        labels: Strings | None = None,
        vouch: bool = True,
        ids: Strings | None = None,
        layout: Layout | None = None,
        idempotency_key: str | None = None,
    ) -> replies.Environment:
        """Adds good images to an environment. Without `vouch`, inspection screens them for defects, as at enrolment."""
        body = encode_body(images, layout, embeddings=embeddings, probabilities=probabilities, labels=labels, ids=ids)
        headers = _create_idempotency_header(idempotency_key)
        response = self._post_body(f"/environments/{environment}/images", body, headers, vouch=vouch)
        return decode_reply(response, replies.Environment)

    def flagged(self) -> list[replies.FlaggedPart]:
        """Returns the latest parts that failed inspection, newest first."""
        return self._get_reply("/flagged", replies.FlaggedParts).parts

    def flagged_picture(self, part: str | int) -> Image.Image:
        return decode_image(self._send_request("GET", f"/flagged/{_quote_path_segment(part)}/picture"))

    def mark_good(self, part: str | int) -> None:
        """Adds a flagged part to its environment."""
        self._send_request("POST", f"/flagged/{_quote_path_segment(part)}/good")

    def mark_defective(self, part: str | int, label: str) -> None:
        """Teaches a flagged part as a defect of type `label`."""
        self._send_request("POST", f"/flagged/{_quote_path_segment(part)}/defect", {"label": label})

    def teach_defects(
        self, environment: int, images: Images, label: str, *, ids: Strings | None = None, layout: Layout | None = None
    ) -> list[replies.FeedbackEntry]:
        """Teaches `images` as defects of type `label`, and returns the entry of each. Safe to repeat."""
        response = self._post_body(
            f"/environments/{environment}/defects", encode_body(images, layout, ids=ids), label=label
        )
        return decode_reply(response, replies.FeedbackEntries).feedback

    def list_feedback(self) -> list[replies.FeedbackEntry]:
        """Returns the parts that were accepted as good, and the taught defects, oldest first."""
        return self._get_reply("/feedback", replies.FeedbackEntries).feedback

    def delete_feedback(self, id: int) -> None:
        self._send_request("DELETE", f"/feedback/{id}")

    def export_product(self, environment: int) -> bytes:
        return self._send_request("GET", f"/environments/{environment}/export").content

    def import_product(self, data: bytes, name: str | None = None) -> replies.Environment:
        """Adds `data`, from `export_product`, as a new environment. `name` replaces the name in it."""
        headers = {"Content-Type": "application/octet-stream", **_create_idempotency_header(None)}
        response = self._send_request("POST", "/environments/import", {"name": name}, content=data, headers=headers)
        return decode_reply(response, replies.Environment)

    # Environments

    def environment(self) -> replies.CurrentEnvironment:
        """Returns the stream's current environment, with the reply to the latest batch."""
        return self._get_reply("/environment", replies.CurrentEnvironment)

    def environments(self) -> list[replies.Environment]:
        return self._get_reply("/environments", replies.Environments).environments

    def name(self, environment: int, name: str | None) -> replies.Environment:
        return self._patch_environment(environment, name=name)

    def mark(self, environment: int, status: replies.Review) -> replies.Environment:
        return self._patch_environment(environment, status=status)

    def merge(self, environment: int, into: int | None) -> replies.Environment:
        """Makes `environment` an alias of `into`; None undoes that."""
        return self._patch_environment(environment, merged_into=into)

    def samples(self, environment: int, count: int = 8) -> Image.Image:
        """Returns `count` generated images of `environment`, side by side."""
        return decode_image(self._send_request("GET", f"/environments/{environment}/samples", {"count": count}))

    def events(
        self,
        *,
        after: int | None = None,
        before: int | None = None,
        limit: int | None = None,
        order: Literal["oldest", "newest"] = "oldest",
        start: Timestamp | None = None,
        end: Timestamp | None = None,
        types: Sequence[str] | None = None,
    ) -> replies.Events:
        """Returns one page. For the next one, pass its `next` as `after`, or as `before` if newest first."""
        type_filter = types if isinstance(types, str) else ",".join(types) if types else None
        page = {"after": after, "before": before, "limit": limit, "order": order}
        return self._get_reply("/events", replies.Events, **page, **_create_range_params(start, end), type=type_filter)

    def list_objects(self) -> list[ZoneObject]:
        """Returns the objects that appeared in a zone or left it, and have not been put right or accepted."""
        return self._get_reply("/objects", ZoneObjects).objects

    def accept_object(self, object_id: int) -> None:
        """Accepts an object, or its absence, as the new background."""
        self._send_request("POST", f"/objects/{object_id}/accept")

    def event_picture(self, event: int) -> Image.Image:
        """Returns the frames before and after an event whose `picture` is true."""
        return decode_image(self._send_request("GET", f"/events/{event}/picture"))

    def history(
        self, limit: int | None = None, *, start: Timestamp | None = None, end: Timestamp | None = None
    ) -> list[replies.Point]:
        """Returns chart points, oldest first: the latest, or those from `start` to `end` downsampled to `limit`."""
        return self._get_reply("/history", replies.History, limit=limit, **_create_range_params(start, end)).points

    def visits(self, *, start: Timestamp | None = None, end: Timestamp | None = None) -> list[replies.Visit]:
        """Returns the time ranges that the stream spent in each environment."""
        return self._get_reply("/history", replies.History, **_create_range_params(start, end)).visits

    def get_report(
        self,
        *,
        start: Timestamp | None = None,
        end: Timestamp | None = None,
        timezone: str | None = None,
        streams: Sequence[str] | str | None = None,
    ) -> str:
        """Returns a self-contained HTML report on this stream, or on those that match the patterns `streams`."""
        selection = {} if streams is None else {"stream": None, "streams": streams}
        params = {"timezone": timezone, **selection, **_create_range_params(start, end)}
        return self._send_request("GET", "/report", params).text

    def frame(self) -> Image.Image:
        """Returns the latest frame, unless the stream stores no images."""
        return decode_image(self._send_request("GET", "/frame"))

    # Image records

    def list_images(
        self,
        *,
        start: Timestamp | None = None,
        end: Timestamp | None = None,
        id: str | int | None = None,
        flagged: bool | None = None,
        environment: int | None = None,
        verdict: replies.PartVerdict | None = None,
        thumbnail: bool | None = None,
        order: record_replies.RecordOrder = "newest",
        limit: int | None = None,
        cursor: str | None = None,
    ) -> record_replies.ImageRecords:
        """Returns one page of the records that match every filter. For the next one, pass its `next` as `cursor`."""
        filters = {"id": id, "flagged": flagged, "environment": environment, "verdict": verdict, "thumbnail": thumbnail}
        page = {"order": order, "limit": limit, "cursor": cursor}
        return self._get_reply(
            "/images", record_replies.ImageRecords, **filters, **page, **_create_range_params(start, end)
        )

    def get_thumbnail(self, record_id: str | int) -> Image.Image:
        """Returns the image of a record whose `thumbnail` is true."""
        return decode_image(self._send_request("GET", f"/images/{_quote_path_segment(record_id)}/thumbnail"))

    def erase_images(self, id: str | int) -> str | None:
        """Erases every record with the sender's `id`, with its vector and pictures. Returns what `erase` does."""
        response = self._send_request("DELETE", "/images", {"id": id})
        return decode_reply(response, replies.Problem).detail if response.status_code == 202 else None

    def get_statistics(
        self, *, start: Timestamp | None = None, end: Timestamp | None = None, interval: float | None = None
    ) -> list[record_replies.Bucket]:
        """Returns counts for each `interval` seconds from `start` to `end`; by default, for the last day's hours."""
        params = _create_range_params(start, end)
        return self._get_reply("/statistics", record_replies.Statistics, interval=interval, **params).buckets

    def find_similar(
        self,
        images: Images | None = None,
        *,
        embeddings: ArrayLike | None = None,
        limit: int | None = None,
        layout: Layout | None = None,
    ) -> record_replies.SimilarImages:
        """Returns the nearest `limit` records of each of `images`, or of each of `embeddings`."""
        response = self._post_body("/similar", encode_body(images, layout, embeddings=embeddings), limit=limit)
        return decode_reply(response, record_replies.SimilarImages)

    def find_similar_to_record(self, record_id: str | int, *, limit: int | None = None) -> record_replies.SimilarImages:
        path = f"/images/{_quote_path_segment(record_id)}/similar"
        return self._get_reply(path, record_replies.SimilarImages, limit=limit)

    def find_duplicates(
        self, *, start: Timestamp | None = None, end: Timestamp | None = None, limit: int | None = None
    ) -> record_replies.Duplicates:
        """Returns groups of near copies among the latest `limit` images from `start` to `end`."""
        return self._get_reply(
            "/duplicates", record_replies.Duplicates, limit=limit, **_create_range_params(start, end)
        )

    # The stream and its models

    def summary(self) -> replies.StreamSummary:
        return self._get_reply(self._get_stream_path(), replies.StreamSummary)

    def status(self) -> replies.Status:
        return self._get_reply("/status", replies.Status)

    def wait_until_learned(self, timeout: float = 600) -> replies.Status:
        """Returns once no training is due and the resulting model is being served."""
        status = poll_until(self.status, lambda status: status.training.idle, timeout)
        if not status.training.idle:
            raise TypicaError(f"stream {self.stream!r} is still training after {timeout:g} s")
        return status

    def configure(self, **options: object) -> replies.StreamSummary:
        """Sets the given fields of `StreamOptions`, and creates the stream if it is new."""
        return decode_reply(self._send_request("PUT", self._get_stream_path(), json=options), replies.StreamSummary)

    def configure_at_revision(self, revision: int, /, **options: object) -> replies.StreamSummary:
        """Like `configure`, but refused with 409 unless the stream still has the `revision` of an earlier summary."""
        response = self._send_request("PUT", self._get_stream_path(), {"revision": revision}, json=options)
        return decode_reply(response, replies.StreamSummary)

    def erase(self) -> str | None:
        """Deletes the stream with its environments, models and images.

        Returns None once they are off the disk, or the server's explanation if that is still in progress.
        """
        response = self._send_request("DELETE", self._get_stream_path())
        return decode_reply(response, replies.Problem).detail if response.status_code == 202 else None

    def models(self) -> list[replies.ModelVersion]:
        return self._get_reply("/models", replies.ModelVersions).models

    def pin(self, model_version: int) -> None:
        """Keeps a version until it is unpinned, so that its embeddings stay comparable."""
        self._send_request("PUT", f"/models/{model_version}/pin")

    def unpin(self, model_version: int) -> None:
        self._send_request("DELETE", f"/models/{model_version}/pin")

    # Drift

    def get_drift(
        self,
        *,
        start: Timestamp | None = None,
        end: Timestamp | None = None,
        expect: int | None = None,
        significance: float | None = None,
    ) -> Drift:
        """Compares the latest 1,000 images, or those from `start` to `end`, with the reference that `expect` names."""
        params = _create_range_params(start, end)
        return self._get_reply("/drift", Drift, **params, expect=expect, significance=significance)

    def select_images(
        self,
        count: int = 100,
        *,
        start: Timestamp | None = None,
        end: Timestamp | None = None,
        expect: int | None = None,
    ) -> Selection:
        """Returns those of the same images that are most worth labelling."""
        return self._get_reply("/selection", Selection, count=count, **_create_range_params(start, end), expect=expect)

    # Alerts

    def list_alerts(
        self,
        *,
        state: AlertStatus | None = None,
        start: Timestamp | None = None,
        end: Timestamp | None = None,
        limit: int | None = None,
        all_streams: bool = False,
    ) -> list[Alert]:
        """Returns the alerts that overlap the time from `start` to `end`, the latest to start first."""
        stream = None if all_streams else self.stream
        params = _create_range_params(start, end)
        return self._get_reply("/alerts", Alerts, stream=stream, state=state, limit=limit, **params).alerts

    def create_silence(
        self,
        streams: Sequence[str] | str,
        duration: float | None = None,
        *,
        daily: DailyPeriod | None = None,
        kinds: Sequence[str] | None = None,
        comment: str = "",
    ) -> Silence:
        """Withholds notifications for `duration` seconds, or `daily`. In `streams`, `*` matches any text."""
        patterns = [streams] if isinstance(streams, str) else streams
        body = {"streams": patterns, "duration": duration, "daily": daily, "kinds": kinds, "comment": comment}
        response = self._send_request("POST", "/silences", {"stream": None}, json=msgspec.to_builtins(body))
        return decode_reply(response, Silence)

    def list_silences(self) -> list[Silence]:
        """Returns the silences of all streams that have not ended."""
        return self._get_reply("/silences", Silences, stream=None).silences

    def delete_silence(self, silence_id: str) -> None:
        self._send_request("DELETE", f"/silences/{_quote_path_segment(silence_id)}", {"stream": None})

    # The server

    def streams(self) -> list[replies.StreamSummary]:
        return self._get_reply("/streams", replies.Streams).streams

    def metrics(self) -> str:
        """Returns every stream's metrics, in Prometheus's text format."""
        return self._send_request("GET", "/metrics").text

    def create_key(self, name: str, role: replies.Role, streams: Sequence[str]) -> replies.IssuedKey:
        """Issues a key for `streams`, in which `*` matches any text. Never retries, which could issue a second key."""
        request = {"name": name, "role": role, "streams": [streams] if isinstance(streams, str) else list(streams)}
        return decode_reply(self._connection.send_request("POST", "/keys", {}, 0, json=request), replies.IssuedKey)

    def list_keys(self) -> list[replies.AccessKey]:
        return self._get_reply("/keys", replies.AccessKeys).keys

    def revoke_key(self, key_id: str) -> None:
        self._send_request("DELETE", f"/keys/{_quote_path_segment(key_id)}")

    def wait_until_ready(self, timeout: float = 60) -> None:
        """Returns once the server accepts batches. With a `timeout` of 0, makes one request."""
        self._connection.send_request("GET", "/readyz", {}, timeout)

    def _get_stream_path(self) -> str:
        return f"/streams/{_quote_path_segment(self.stream)}"

    def _send_request(
        self, method: str, path: str, params: dict[str, Any] | None = None, **request_options: Any
    ) -> httpx.Response:
        stream = None if path.startswith(("/streams", "/metrics")) else self.stream  # these take no such parameter
        return self._connection.send_request(
            method, path, {"stream": stream, **(params or {})}, self.retry_for, **request_options
        )

    def _get_reply[Reply](self, path: str, reply_type: type[Reply], **params: Any) -> Reply:
        return decode_reply(self._send_request("GET", path, params), reply_type)

    def _post_body(
        self, path: str, body: RequestBody, headers: dict[str, str] | None = None, **params: Any
    ) -> httpx.Response:
        length = sum(map(len, body.chunks))
        headers = {"Content-Type": body.content_type, "Content-Length": str(length), **(headers or {})}
        return self._send_request("POST", path, {"layout": body.layout, **params}, content=body.chunks, headers=headers)

    def _patch_environment(self, environment: int, **fields: object) -> replies.Environment:
        return decode_reply(
            self._send_request("PATCH", f"/environments/{environment}", json=fields), replies.Environment
        )


def _create_idempotency_header(key: str | None) -> dict[str, str]:
    return {"Idempotency-Key": key or uuid.uuid4().hex}


def _quote_path_segment(name: str | int) -> str:
    return quote(str(name), safe="").replace(".", "%2E")  # an unescaped `..` would be normalised away


def _create_range_params(start: Timestamp | None, end: Timestamp | None) -> dict[str, float]:
    return {name: parse_timestamp(value) for name, value in (("start", start), ("end", end)) if value is not None}
