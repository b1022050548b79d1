"""Label normalisation, and resolution against stored classes."""

import pytest
from hypothesis import given, settings, strategies

from tests.service.decoding.builders import decode_request, encode_image, make_form_request, make_image
from typica_service.domain.errors import InvalidInputError, TooLargeError
from typica_service.imaging.decoding.labels import normalise_label, resolve_labels

PNG = encode_image(make_image())


@pytest.mark.parametrize(
    "label",
    [
        " café noir\r\n",
        "café\xa0noir\u3000",
        "café \u202f noir",
        "cafe\u0301 noir",
        "\ufeffca\xadfé \u200b noir\u200e",
        "ca\u200dfe\u200c\u0301 noir\ufe0f",
        "\u202acafé noir\u202c\x1b",
    ],
)
def test_equivalent_labels_have_one_normal_form(label):
    assert normalise_label(label) == "café noir"


@pytest.mark.parametrize(
    "label", ["Cat", "m²", "line\nbreak", "猫", "\u0645\u06cc\u200c\u0631", "👩\u200d🔧", "❤\ufe0f"]
)
def test_visible_differences_are_preserved(label):
    assert normalise_label(label) == label


@settings(derandomize=True, deadline=None, max_examples=200)
@given(strategies.text("ae\u0301\u212a \xa0\n\u200b\u200d\ufe0f\u2028猫", max_size=8))
def test_resending_a_label_never_creates_a_second_class(label):
    (class_name,) = resolve_labels([label], {})
    assert normalise_label(class_name) == class_name
    assert resolve_labels([label, f"\u200b {label}\xa0"], {class_name: 1}) == [class_name] * 2


def test_stored_classes_that_are_not_normalised_stay_addressable():
    class_counts = {"cat ": 5, "dog": 9, "dog\xa0": 2, " ": 1}
    labels = ["cat", " cat", "dog", "dog\xa0", " dog", " ", " bird"]
    assert resolve_labels(labels, class_counts) == ["cat ", "cat ", "dog", "dog\xa0", "dog", " ", "bird"]


@pytest.mark.parametrize("label", [" ", "\xa0\u200b", "\ufeff"])
def test_blank_label_is_accepted_only_as_an_old_label(label):
    with pytest.raises(InvalidInputError, match="label of image 0 is empty"):
        decode_request(make_form_request(PNG, labels=[label]))
    assert decode_request(make_form_request(PNG, labels=["a"], old_labels=[label])).old_labels == [label]


def test_length_limit_applies_to_the_normal_form():
    with pytest.raises(TooLargeError, match="max_label_length"):
        decode_request(make_form_request(PNG, labels=["\u0958"]), max_label_length=1)
