"""`typica environments`, `typica events`, `typica explain` and `typica samples`."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from PIL import Image

from typica_client.client import DEFAULT_URL, Client
from typica_client.commands.options import ApiKey, AsJson, EnvironmentId, Stream, Url, create_option, parse_time_option
from typica_client.commands.terminal import format_state, print_json, print_line, print_table
from typica_client.errors import TypicaError
from typica_client.replies import Environment, Event, Review

TOP_IMAGE_COUNT = 3  # how many of an event's `top_images` the table shows; --json has them all
MIN_MOVEMENT = 0.005  # as a fraction of the frame; a smaller one would print as 0%

Output = Annotated[Path, create_option("output", "Where to write the PNG.", "-o")]


def list_environments(
    url: Url = DEFAULT_URL, stream: Stream = "default", api_key: ApiKey = None, as_json: AsJson = False
) -> None:
    """List a stream's environments."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        environments = client.environments()
    if as_json:
        print_json(environments)
    else:
        _print_environments(environments)


def name_environment(
    environment: EnvironmentId,
    name: Annotated[str, typer.Argument(help="The name; an empty one clears it.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Name an environment."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        _print_environments([client.name(environment, name or None)])


def mark_environment(
    environment: EnvironmentId,
    status: Annotated[Review, typer.Argument(help="A fault keeps alerting and is no longer trained on.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Mark an environment as normal, a fault or unreviewed."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        _print_environments([client.mark(environment, status)])


def merge_environment(
    environment: EnvironmentId,
    into: Annotated[int, typer.Argument(help="The environment that it is the same as.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
) -> None:
    """Treat an environment as another from now on."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        _print_environments([client.merge(environment, into)])


def unmerge_environment(
    environment: EnvironmentId, url: Url = DEFAULT_URL, stream: Stream = "default", api_key: ApiKey = None
) -> None:
    """Undo a merge."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        _print_environments([client.merge(environment, None)])


def _print_environments(environments: list[Environment]) -> None:
    print_table(
        ("Id", "Name", "Status", "Enrolled", "Images", "Learned", "Visits", "Last seen"),
        (
            (
                environment.id,
                environment.name,
                format_state(environment.status)
                if environment.merged_into is None
                else f"merged into {environment.merged_into}",
                "yes" if environment.enrolled else "no",
                f"{environment.image_count:,}",
                f"{environment.learned_images:,}",
                environment.visits,
                environment.last_seen,
            )
            for environment in environments
        ),
    )


def list_events(
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    limit: Annotated[int, create_option("limit", "How many of the latest to show.", ge=1)] = 20,
    start: Annotated[str | None, create_option("start", "From this time on, such as 2024-06-20T18:00.")] = None,
    end: Annotated[str | None, create_option("end", "Up to this time.")] = None,
    types: Annotated[list[str] | None, create_option("type", "Only events of this type; repeat it for more.")] = None,
    picture_directory: Annotated[
        Path | None, create_option("pictures", "Write their before and after pictures here.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Show what changed, when it began and why, oldest first."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        start_time, end_time = parse_time_option(start, "--start"), parse_time_option(end, "--end")
        fetch_page = partial(client.events, order="newest", start=start_time, end=end_time, types=types)
        page = fetch_page()
        events = list(page.events)
        while len(events) < limit and page.next is not None:
            page = fetch_page(before=page.next)
            events += page.events
        events = events[:limit][::-1]
        for event in events:
            if picture_directory and event.picture:
                picture_directory.mkdir(parents=True, exist_ok=True)
                client.event_picture(event.id).save(picture_directory / f"event-{event.id}.png")
    if as_json:
        print_json(events)
        return
    print_table(
        ("Id", "Began", "Event", "Environment", "Reason", "Most atypical"),
        (
            (
                event.id,
                event.began,
                format_state(event.type),
                event.environment,
                describe_event_cause(event),
                ", ".join(top.id or f"batch {top.batch_id} #{top.index}" for top in event.top_images[:TOP_IMAGE_COUNT]),
            )
            for event in events
        ),
    )


def describe_event_cause(event: Event) -> str:
    """Returns the event's reason, with its zone, how far the view moved, and its box."""
    details = [] if event.zone is None else [f"zone {event.zone}"]
    if movement := event.movement:
        magnitudes = {
            f"{abs(movement.x):.0%} {'right' if movement.x > 0 else 'left'}": movement.x,
            f"{abs(movement.y):.0%} {'down' if movement.y > 0 else 'up'}": movement.y,
            f"turned {movement.degrees:.0f}°": movement.degrees / 100,
            f"zoomed ×{movement.zoom:.2f}": movement.zoom - 1,
        }
        details += [text for text, magnitude in magnitudes.items() if abs(magnitude) > MIN_MOVEMENT]
    if event.box:
        details.append("{0:.0%} to {2:.0%} across, {1:.0%} to {3:.0%} down".format(*event.box))
    return f"{event.reason} ({', '.join(details)})" if details else event.reason


def explain_image(
    image: Annotated[Path, typer.Argument(help="An image file.")],
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    environment: Annotated[
        int | None, create_option("environment", "Compare with this one. Default: the most probable.")
    ] = None,
    overlay: Annotated[bool, create_option("overlay", "Draw the map on the image.")] = False,
    output: Output = Path("heat-map.png"),
) -> None:
    """Score one image, and write its anomaly heat map."""
    if output.resolve() == image.resolve():
        raise TypicaError(f"the heat map would replace {image}: choose another --output")
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        threshold = client.summary().options.threshold
        for prediction in client.judge(image).predictions:
            print_line(
                f"Closest to environment {prediction.environment}, scoring {prediction.score:.2f} ",
                f"({threshold:g} is the threshold).",
            )
        _save_png(client.explain(image, environment=environment, overlay=overlay), output)


def write_samples(
    environment: EnvironmentId,
    url: Url = DEFAULT_URL,
    stream: Stream = "default",
    api_key: ApiKey = None,
    count: Annotated[int, create_option("count", "How many images.", ge=1)] = 8,
    output: Output = Path("samples.png"),
) -> None:
    """Write generated images that show what an environment looks like."""
    with Client(url, stream, api_key=api_key, retry_for=0) as client:
        _save_png(client.samples(environment, count), output)


def _save_png(image: Image.Image, output: Path) -> None:
    image.save(output, "PNG")
    print_line(f"Wrote {output}.")
