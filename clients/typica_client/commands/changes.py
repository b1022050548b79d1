"""Describes the changes of environment and state that a batch caused."""

from contextlib import suppress

from rich.text import Text

from typica_client.client import Client
from typica_client.commands.terminal import format_state, format_value
from typica_client.errors import Refused
from typica_client.replies import BatchReply


def describe_changes(client: Client, previous_reply: BatchReply | None, reply: BatchReply) -> list[Text]:
    """Returns a line for each change since `previous_reply`."""
    if reply.state == "opened":
        return _describe_opened(client, reply)
    is_unchanged = (
        previous_reply is not None
        and reply.state != "returned"
        and previous_reply.environment == reply.environment
        and (previous_reply.state == "atypical") == (reply.state == "atypical")
    )
    return [] if is_unchanged else [_format_change(reply.environment, reply.state, reply.reason)]


def _describe_opened(client: Client, reply: BatchReply) -> list[Text]:
    """`reply.environment` is the batch's last one, which need not be the one that opened. The events name each."""
    with suppress(Refused):  # an ingest key may not read events
        events = client.events(order="newest", types=("opened", "returned")).events
        if batch_events := [event for event in reversed(events) if event.batch_id == reply.batch_id]:
            return [_format_change(event.environment, event.type, event.reason) for event in batch_events]
    prefix = f"environment {reply.environment}, at the end of a batch in which a new environment "
    return [Text.assemble(prefix, format_state("opened"), _format_reason(reply.reason))]


def _format_change(environment: int | None, state: str, reason: str | None) -> Text:
    return Text.assemble(f"environment {environment}, ", format_state(state), _format_reason(reason))


def _format_reason(reason: str | None) -> Text:
    return format_value(f" ({reason})" if reason else "")
