"""Every route that takes a label maps equivalent spellings to one class."""

from urllib.parse import quote

from tests.feeds import draw_images
from tests.service.helpers import get_class_counts


def test_every_route_resolves_equivalent_labels(feed):
    images = draw_images(0, 6)
    feed.send(images, labels=["red café", " red café", "red\xa0café\u200b", "red cafe\u0301", "blue ", "green"])
    assert get_class_counts(feed.request("GET", "/classes")) == {"red café": 4, "blue": 1, "green": 1}

    response = feed.post("/corrections", images[:1], old_labels=["red\xa0café "], labels=["\ufeffblue"])
    assert get_class_counts(response) == {"red café": 3, "blue": 2, "green": 1}
    response = feed.request("PATCH", "/classes/" + quote("green\xa0"), json={"label": " blue"})
    assert get_class_counts(response) == {"red café": 3, "blue": 3}
    response = feed.request("PATCH", "/classes/blue", json={"label": "navy\xa0blue "})
    assert get_class_counts(response) == {"red café": 3, "navy blue": 3}
    assert get_class_counts(feed.request("DELETE", "/classes/" + quote("red cafe\u0301"))) == {"navy blue": 3}
    assert feed.request("PATCH", "/classes/navy blue", json={"label": "\xa0"}).status_code == 422
