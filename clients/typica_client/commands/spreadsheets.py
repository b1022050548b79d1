"""Keeps users' text from being evaluated in a CSV file."""

import re

from typica_client.commands.terminal import format_value

SPREADSHEET_NON_TEXT_PATTERN = re.compile(
    r"[\s'=+\-@＝＋－＠]"  # a formula
    r"|([\d\s.,:/%$+\-e]|jan|feb|mar|apr|may|jun|jul|aug|sept?|oct|nov|dec)+$|(true|false)$",  # a number or a date
    re.IGNORECASE,
)


def escape_cell(text: str) -> str:
    """Prefixes `text` with an apostrophe if a spreadsheet would evaluate or convert it."""
    text = format_value(text).plain
    return f"'{text}" if SPREADSHEET_NON_TEXT_PATTERN.match(text) else text
