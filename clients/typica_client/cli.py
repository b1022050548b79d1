"""The commands that need only a server's URL. `typica` includes them all; alone, they are `typica-client`."""

from collections.abc import Callable

import typer

from typica_client.commands import (
    access_keys,
    alerts,
    check,
    classes,
    demo,
    drift,
    enrol,
    environments,
    evaluate,
    feedback,
    flagged,
    models,
    objects,
    products,
    records,
    report,
    send,
    streams,
    watch,
)
from typica_client.commands.terminal import report_errors


def _create_group(help_text: str, commands: dict[str, Callable[..., None]]) -> typer.Typer:
    group = typer.Typer(help=help_text, no_args_is_help=True, pretty_exceptions_enable=False)
    for name, command in commands.items():
        group.command(name)(report_errors(command))
    return group


def _add_group(name: str, help_text: str, commands: dict[str, Callable[..., None]]) -> None:
    app.add_typer(_create_group(help_text, commands), name=name)


app = _create_group(
    "Send images to a Typica server, and review what it found.",
    {
        "send": send.send_sources,
        "watch": watch.watch_cameras,
        "enrol": enrol.enrol_images,
        "check": check.check_images,
        "evaluate": evaluate.evaluate_stream,
        "teach": feedback.teach_defects,
        "export": products.export_product,
        "import": products.import_product,
        "status": streams.show_status,
        "alerts": alerts.list_alerts,
        "drift": drift.show_drift,
        "select": drift.select_images,
        "demo": demo.run_demo,
        "events": environments.list_events,
        "images": records.list_images,
        "similar": records.find_similar_images,
        "report": report.write_report,
        "duplicates": records.list_duplicates,
        "explain": environments.explain_image,
        "samples": environments.write_samples,
        "classify": classes.classify_images,
        "relabel": classes.relabel_images,
        "embed": classes.embed_images,
        "models": models.list_models,
        "pin": models.pin_model,
        "unpin": models.unpin_model,
    },
)
_add_group(
    "environments",
    "List, name, mark and merge a stream's environments.",
    {
        "list": environments.list_environments,
        "name": environments.name_environment,
        "mark": environments.mark_environment,
        "merge": environments.merge_environment,
        "unmerge": environments.unmerge_environment,
    },
)
_add_group(
    "objects",
    "List the objects that appeared in a zone or left it, or accept them as the background.",
    {"list": objects.list_objects, "accept": objects.accept_objects},
)
_add_group(
    "flagged",
    "List flagged parts, accept one as good, or teach one as a defect.",
    {"list": flagged.list_flagged_parts, "good": flagged.accept_part, "defect": flagged.teach_part},
)
_add_group(
    "feedback",
    "List accepted parts and taught defects, or undo them.",
    {"list": feedback.list_feedback, "undo": feedback.undo_feedback},
)
_add_group(
    "silence",
    "Add, list and delete silences, which withhold notifications.",
    {"add": alerts.add_silence, "list": alerts.list_silences, "delete": alerts.delete_silence},
)
_add_group(
    "classes",
    "List, rename, merge and delete a stream's classes.",
    {"list": classes.list_classes, "rename": classes.rename_class, "delete": classes.delete_classes},
)
_add_group(
    "stream",
    "Set a stream's options, or erase it or some of its images.",
    {"options": streams.configure_stream, "erase": streams.erase_stream, "erase-images": records.erase_images},
)
_add_group(
    "keys",
    "Issue, list and revoke keys with a role and a set of streams.",
    {"create": access_keys.create_key, "list": access_keys.list_keys, "revoke": access_keys.revoke_key},
)
