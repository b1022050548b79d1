"""The name of every Redis key and channel.

A stream's keys contain its random uid, never its name: a recreated stream shares nothing with the erased one, and
users' text stays out of keys. The uid is a hash tag, so one script can reach all of a stream's keys in a cluster.
"""

from typing import Literal

type BlobName = Literal["model", "classifier", "sums", "patches"]

FORMAT_VERSION = "typica:format"  # string
STREAM_UIDS = "typica:streams"  # hash: stream name → uid
INHERITED_LEARN_MODES = "typica:learn"  # hash: digest of an erased stream's name → its `learn` option
PURGE_LOG = "typica:purges"  # sorted set: when images leave Redis → when they must leave the append-only file
REWRITE_COUNT = "typica:rewrites"  # expiring string: the AOF rewrites that erasures have caused in the current window
RECEIVERS = "typica:receivers"  # hash: digest of a notification URL → when it was first configured
ACCESS_KEYS = "typica:keys"  # hash: id of an issued key → AccessKeyRecord
SILENCES = "typica:silences"  # hash: id → SilenceRecord
RECEIVER_LOCK_PREFIX = "typica:sending:"  # expiring string for each receiver: held while a process leases its message
MQTT_LEASE = "typica:mqtt:lease"  # expiring string, in memory only: the token of the process that publishes
MQTT_CLIENT_ID = "typica:mqtt:client"  # string
MQTT_DEVICE_IDS = "typica:mqtt:devices"  # set: digests of the streams that have retained messages on the broker
ERASED_UIDS = "typica:erased"  # sorted set: uid of an erased stream that had records → when it was erased
WAKE_CHANNEL = "typica:wake"  # channel: names of streams that have new work
WORKER_CHANNEL_PREFIX = "typica:worker:"  # each live worker subscribes to a channel whose name describes it


class StreamKeys:
    def __init__(self, uid: str) -> None:
        self.prefix = f"typica:{{{uid}}}:"
        self.state = self.prefix + "state"  # hash: version, revision, format, and the parts of a Stream
        self.part_versions = self.prefix + "changed"  # sorted set: part name → the version that last wrote it
        self.events = self.prefix + "events"  # stream: the JSON of each event
        self.alerts = self.prefix + "alerts"  # list: the latest resolved warning and critical alerts
        self.info_alerts = self.prefix + "alerts:info"  # list: the latest resolved info alerts
        self.points = self.prefix + "points"  # stream: the latest points of the chart
        self.visits = self.prefix + "visits"  # sorted set: Visit → its start time
        self.mqtt_results = self.prefix + "mqtt"  # expiring stream: the JSON of each unpublished verdict
        self.lease = self.prefix + "lease"  # expiring hash: the token of the worker that trains the stream
        self.feedback = self.prefix + "feedback"  # hash: id of a FeedbackEntry → its patch features
        self.event_images_prefix = self.prefix + "pictures:"
        self.record_outbox = self.prefix + "outbox"  # list of OutboxEntry, oldest first
        self.outbox_vectors = self.prefix + "vectors"  # hash: batch id → VectorBatch
        self.thumbnails_prefix = self.prefix + "thumbnails:"
        self.content_vectors = self.prefix + "content"  # list: ContentVector of the latest sampled images
        self.object_models = self.prefix + "backgrounds"  # hash: preset → the object detector's ViewModel
        self.object_windows = self.prefix + "windows"  # expiring hash, in memory only: preset → its SampleWindow
        self.frames_prefix = self.prefix + "stills:"

    def get_peaks_key(self, interval_seconds: int) -> str:
        """Hash, used as a ring buffer: slot → the most atypical point of one interval."""
        return f"{self.prefix}peaks:{interval_seconds}"

    def get_generation_key(self, map_name: str, generation: int) -> str:
        """Hash: one of the two generations of a `GenerationalMap`."""
        return f"{self.prefix}{map_name}:{generation % 2}"

    def get_frames_key(self, period_index: int) -> str:
        """Expiring hash, in memory only: slot → CachedFrame."""
        return f"{self.frames_prefix}{period_index}"

    def get_event_images_key(self, first_event_id: int) -> str:
        """Expiring hash: event id → JPEG."""
        return f"{self.event_images_prefix}{first_event_id}"

    def get_thumbnails_key(self, first_position: int) -> str:
        """Expiring hash: position → JPEG."""
        return f"{self.thumbnails_prefix}{first_position}"

    def get_queue_key(self, queue_name: str) -> str:
        """List of StoredBatch, oldest first."""
        return f"{self.prefix}queue:{queue_name}"

    def get_reservoir_key(self, environment: int, serial: int) -> str:
        """Expiring list of image arrays."""
        return f"{self.prefix}reservoir:{environment}:{serial}"

    def get_withheld_key(self, environment: int) -> str:
        """Expiring list of labelled StoredBatch."""
        return f"{self.prefix}withheld:{environment}"

    def get_samples_key(self, environment: int) -> str:
        """Expiring hash: digest → PNG that a memory bank is built from."""
        return f"{self.prefix}samples:{environment}"

    def get_flagged_key(self, expires_at: float) -> str:
        """Expiring hash: position → PNG of a flagged part."""
        return f"{self.prefix}flagged:{expires_at:.3f}"

    def get_reference_key(self, environment: int, column: Literal["rows", "jpegs", "content"]) -> str:
        """Hash: digest → ReferenceImage, the JPEG that awaits the content backbone (expiring), or its vector."""
        return f"{self.prefix}reference:{environment}:{column}"

    def get_blob_key(self, name: BlobName, index: int | None = None) -> str:
        """List of chunks. `index` is a model's version, or a memory bank's environment."""
        return f"{self.prefix}blob:{name}" + ("" if index is None else f":{index}")

    def get_staging_key(self, name: BlobName) -> str:
        """Expiring list of chunks: a blob that is being uploaded."""
        return f"{self.prefix}staged:{name}"
