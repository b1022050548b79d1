"""The journal's guarantee that each image is accepted once."""

import contextlib

import numpy as np
import pytest

from typica_client import Refused, TypicaError, Unreachable
from typica_client.batch_sender import BatchSender
from typica_client.journal import Journal
from typica_client.sources import Batch


@pytest.mark.parametrize("seed", range(20))
def test_each_image_is_accepted_once_despite_interruptions_and_new_images(seed):
    rng = np.random.default_rng(seed)
    ids_by_key, ids, may_fail, failures = {}, [], False, ["request lost", "reply lost", None, None]

    def send_request(batch):
        nonlocal may_fail
        if len(batch.ids) > 4:
            raise Refused(413, "too large")
        failure = rng.choice(failures) if may_fail else None
        may_fail = failure is None  # the guarantee covers one unresolved request at a time
        if failure != "request lost" and ids_by_key.setdefault(batch.idempotency_key, batch.ids) != batch.ids:
            raise Refused(409, "this Idempotency-Key was used for other content")
        if failure:
            raise Unreachable(failure)

    def run_command():
        batch = Batch([b"image"] * len(ids), ids, journal_entries=[(image_id.encode(), b"") for image_id in ids])
        with Journal(None, "test") as journal:
            list(BatchSender(send_request, journal).send_batch(batch))

    for _ in range(4):
        ids = rng.permutation([*ids, *map(str, range(len(ids), len(ids) + 7))]).tolist()
        with contextlib.suppress(Unreachable):
            run_command()
    failures = [None]
    run_command()
    assert sorted(image_id for batch_ids in ids_by_key.values() for image_id in batch_ids) == sorted(ids)


def test_journal_in_use_cannot_be_opened_again():
    with Journal(None, "test"), pytest.raises(TypicaError, match="another process"):
        Journal(None, "test")


def test_unusable_state_directory_is_reported(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(TypicaError, match="--state-dir"):
        Journal(tmp_path / "file", "test")
