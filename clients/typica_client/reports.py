"""Renders self-contained HTML reports. They share `templates/base.html` and its stylesheet, and escape every value."""

import base64
from datetime import UTC, datetime
from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined


def render_report(template_package: str, template_name: str, /, **values: object) -> str:
    """Renders `template_name`, from the `templates` directory of `template_package`, with `values`."""
    template = _create_environment(template_package).get_template(template_name)
    page = template.render(created_at=datetime.now(UTC), **values)
    return page.encode(errors="replace").decode()  # a file name may have bytes that are not UTF-8


def format_data_url(jpeg: bytes) -> str:
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg).decode()}"


@cache
def _create_environment(template_package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(template_package), PackageLoader("typica_client")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"data_url": format_data_url, "thousands": "{:,}".format, "percent": "{:.0%}".format}
    return environment
