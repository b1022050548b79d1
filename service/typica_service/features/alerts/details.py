"""The `detail` of an alert, from the event that raised it."""

from typica_client.replies import Event, Movement


def describe_event(event: Event) -> str:
    if event.type in ("blank", "frozen"):  # their reason repeats the alert's summary
        return ""
    if event.type in ("stale", "burst"):
        return f"{event.reason.capitalize()}."
    sentences = [f"Reason: {event.reason}."] if event.reason else []
    if event.type == "object":
        verb = "appeared in" if event.reason == "appeared" else "was removed from"
        sentences = [f"Something {verb} zone {event.zone}."]
    if event.movement:
        sentences.append(_describe_movement(event.movement))
    if event.box:
        left, top, right, bottom = event.box
        sentences.append(f"Where: {left:.0%} to {right:.0%} from the left, and {top:.0%} to {bottom:.0%} from the top.")
    return " ".join(sentences)


def _describe_movement(movement: Movement) -> str:
    amounts = {  # each in the unit of its text
        f"{abs(movement.x):.0%} to the {'right' if movement.x > 0 else 'left'}": 100 * movement.x,
        f"{abs(movement.y):.0%} {'down' if movement.y > 0 else 'up'}": 100 * movement.y,
        f"{abs(movement.degrees):.0f}° around": movement.degrees,
        f"{abs(movement.zoom - 1):.0%} {'nearer' if movement.zoom > 1 else 'further'}": 100 * (movement.zoom - 1),
    }
    return f"The picture moved {', '.join(text for text, amount in amounts.items() if round(amount)) or 'slightly'}."
