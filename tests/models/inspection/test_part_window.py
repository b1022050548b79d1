import cv2
import numpy as np
import pytest

from tests.parts import draw_parts, draw_small_parts
from typica_models.inspection.part_window import WHOLE_IMAGE, PartWindow, create_view, may_be_cropped, rank_windows
from typica_models.inspection.regions import expand_to_image, find_regions


@pytest.fixture(scope="module")
def window():
    return PartWindow.fit(draw_small_parts("bracket", 12), ())


def test_only_a_small_part_of_one_size_on_a_plain_background_has_a_window(window):
    assert 0.1 < window.width * window.height < 0.25
    empty = np.full((320, 320, 3), 200, np.uint8)
    stains = [cv2.circle(empty.copy(), (160, 160), radius, (90, 90, 90), -1) for radius in range(8, 56, 4)]
    for images in (draw_parts("cloth", 12), draw_parts("bracket", 12), [empty] * 12, stains):
        assert PartWindow.fit(images, ()) is None
    assert [may_be_cropped(draw("bracket", 1)[0]) for draw in (draw_small_parts, draw_parts)] == [True, False]


def test_the_view_follows_the_part_and_omits_a_scratch_on_the_background(window):
    image = draw_small_parts("bracket", 1, 1, max_offset=0)[0]
    moved = cv2.line(np.roll(image, (60, -100), (0, 1)), (500, 40), (600, 200), (230, 230, 230), 3)
    view, moved_view = (create_view(each, window, 280, ()) for each in (image, moved))
    assert view.pixels.size == moved_view.pixels.size <= 0.85 * 280**2 * 3
    assert np.abs(view.pixels.astype(int) - moved_view.pixels).mean() < 3
    assert np.subtract(moved_view.box, view.box) == pytest.approx(np.array([-100, 60, -100, 60]) / 640, abs=0.01)


def test_a_second_part_and_an_empty_fixture_are_in_view(window):
    image = np.roll(draw_small_parts("bracket", 1, 1, max_offset=0)[0], -150, 1)
    left, _, right, _ = create_view(np.maximum(image, np.roll(image, 300, 1)), window, 280, ()).box
    assert left < 0.12 and right > 0.88
    assert create_view(np.full_like(image, 40), window, 280, ()).box == WHOLE_IMAGE


def test_ignored_polygons_and_regions_keep_the_coordinates_of_the_whole_image(window):
    polygon = ((0.45, 0.45), (0.5, 0.45), (0.5, 0.5))
    view = create_view(draw_small_parts("bracket", 1, 1, max_offset=0)[0], window, 280, (polygon,))
    origin = np.array(view.box[:2])
    np.testing.assert_allclose(origin + np.array(view.ignore[0]) * (view.box[2:] - origin), polygon)

    scores, box = np.zeros((4, 4, 4), np.float32), (0.5, -0.25, 1.0, 0.75)
    scores[1, 2, 1] = 3
    assert find_regions(scores, box, 3.0, 1.0) == [((0.625, 0.25, 0.75, 0.5), 3.0, "layout")]
    heat_map = expand_to_image(scores[1], box)
    assert (heat_map.shape, np.argwhere(heat_map).tolist()) == ((4, 8), [[1, 5]])


def test_the_window_of_the_matching_product_is_tried_first(window):
    washer_window = PartWindow.fit(draw_small_parts("washer", 12), ())
    windows = [None, washer_window, window]
    assert rank_windows(draw_small_parts("bracket", 1, 1)[0], windows, ())[:2] == [window, None]
    assert rank_windows(draw_small_parts("washer", 1, 1)[0], windows, ())[:2] == [washer_window, None]
    assert rank_windows(draw_parts("cloth", 1)[0], windows, ())[0] is None
