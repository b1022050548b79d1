"""A stream's notices. The commit that changes an alert holds one, and the periodic check of the streams releases it.

Silences are stored outside any stream, so this second step keeps them out of the batch's commit.
"""

import time
from collections.abc import Sequence

from typica_service.domain.structs import replace
from typica_service.features.alerts.silences import is_silenced
from typica_service.storage.records.alerts import AlertRecord, Notice, Outbox, SilenceRecord
from typica_service.storage.stream import Stream
from typica_service.storage.transaction import Transaction

MAX_NOTICES = 100  # released, and also held. A receiver that has missed more is sent their count


def hold_notice(transaction: Transaction, alert: AlertRecord) -> None:
    outbox = transaction.stream.outbox
    held = [*outbox.held, Notice(alert, time.time())]
    if len(held) > MAX_NOTICES:  # drops the oldest alert that is over, so that none that is firing is lost
        oldest_id = next(notice.alert.id for notice in held if notice.is_resolution)
        held = [notice for notice in held if notice.alert.id != oldest_id]
    transaction.update_parts(outbox=replace(outbox, held=tuple(held)))


def release_notices(transaction: Transaction, silences: Sequence[SilenceRecord], now: float) -> None:
    if (outbox := apply_silences(transaction.stream, silences, now)) != transaction.stream.outbox:
        transaction.update_parts(outbox=outbox)


def apply_silences(stream: Stream, silences: Sequence[SilenceRecord], now: float) -> Outbox:
    """Returns the outbox with every held notice released, but for the alerts that are silenced.

    The notices of an alert that started and was resolved under silences are discarded. The resolution of an alert that
    the receivers know of is always released.
    """
    notices, held = list(stream.outbox.notices), list[Notice]()
    resolution_times = {notice.alert.id: notice.raised_at for notice in stream.outbox.held if notice.is_resolution}
    discarded_ids = set[int]()
    for notice in stream.outbox.held:
        alert = notice.alert
        if notice.is_resolution:
            if alert.id in discarded_ids and all(released.alert.id != alert.id for released in notices):
                continue
        elif is_silenced(silences, stream.name, alert.kind, notice.raised_at):
            resolution_time = resolution_times.get(alert.id)
            if not is_silenced(silences, stream.name, alert.kind, resolution_time or now):
                notice = replace(notice, raised_at=now)  # so that the alerts that outlast a silence share a message
            elif resolution_time:
                discarded_ids.add(alert.id)
                continue
            else:
                held.append(notice)
                continue
        notices.append(replace(notice, serial=notices[-1].serial + 1 if notices else 1))
    return Outbox(tuple(notices[-MAX_NOTICES:]), tuple(held))
