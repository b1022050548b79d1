"""Label normalisation: labels that differ only in spacing, encoding or invisible characters name one class."""

import re
import unicodedata
from collections.abc import Mapping, Sequence

# Control characters other than whitespace, and Unicode's default ignorable code points other than STRAY_MODIFIERS.
INVISIBLE_CHARACTERS = re.compile(
    r"[\x00-\x08\x0e-\x1f\x7f-\x84\x86-\x9f\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u200b\u200e\u200f\u202a-\u202e"
    r"\u2060-\u206f\u3164\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e001f]"
)
# Joiners, variation selectors and tags change how Arabic, Indic and CJK scripts and emoji are drawn, and those all
# start at U+0600 or later. After any other character they are invisible.
STRAY_MODIFIERS = re.compile(r"(?<![\u0600-\U0010ffff])[\u180b-\u180f\u200c\u200d\ufe00-\ufe0f\U000e0020-\U000e0fff]+")
SPACES = re.compile(r"[ \xa0\u1680\u2000-\u200a\u202f\u205f\u3000]+")  # Unicode category Zs


def normalise_label(label: str) -> str:
    """Returns `label` in NFC, without invisible characters or outer whitespace, and with single ASCII spaces."""
    while True:  # each removal can expose another, so repeat up to a fixed point
        visible_text = STRAY_MODIFIERS.sub("", INVISIBLE_CHARACTERS.sub("", label))
        normalised_label = unicodedata.normalize("NFC", SPACES.sub(" ", visible_text).strip())
        if normalised_label == label:
            return label
        label = normalised_label


def resolve_labels(labels: Sequence[str], class_counts: Mapping[str, int]) -> list[str]:
    """Returns the class of each label, given the image counts of the stored classes.

    Earlier releases stored labels as sent, so a stored class may not be normalised. An exact match wins, which keeps
    every such class addressable. Next is the largest class of equal normal form. A new class gets the normal form.
    """
    if not (unknown_labels := set(labels) - class_counts.keys()):
        return list(labels)
    classes_by_size = sorted(class_counts, key=lambda label: (class_counts[label], label))
    class_by_normal_form = {normalise_label(label): label for label in classes_by_size}
    normal_forms = {label: normalise_label(label) for label in unknown_labels}
    classes = {label: class_by_normal_form.get(form, form) for label, form in normal_forms.items()}
    return [classes.get(label, label) for label in labels]
