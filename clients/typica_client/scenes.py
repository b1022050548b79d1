"""Synthetic frames of one street from a fixed camera, by day, by night and in fog."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

type Scene = Literal["day", "night", "fog"]
type Colour = tuple[int, int, int]

HEIGHT, WIDTH = 96, 128
CANVAS_SIZE = (2 * WIDTH, 2 * HEIGHT)  # drawn at twice the size and downscaled, for antialiasing
KERB_ROW, LANE_ROWS = 134, (160, 184)
SENSOR_NOISE = 2.5  # standard deviation, in grey levels
FOG_COLOUR, FOG_DENSITY = (198, 203, 208), 0.62

# Left, right, top and colour
HOUSES = (
    (4, 50, 58, (192, 104, 84)),
    (54, 96, 30, (226, 206, 168)),
    (100, 150, 72, (112, 138, 164)),
    (176, 214, 48, (214, 164, 96)),
    (218, 254, 80, (168, 112, 124)),
)
CAR_COLOURS = ((204, 52, 48), (240, 240, 236), (44, 92, 176), (244, 196, 48), (52, 56, 62), (56, 140, 104))


class Lighting(NamedTuple):
    zenith: Colour
    horizon: Colour
    tint: tuple[float, float, float]
    has_lamps: bool

    def apply_tint(self, colour: Colour) -> Colour:
        red, green, blue = (round(level * gain) for level, gain in zip(colour, self.tint, strict=True))
        return red, green, blue


LIGHTING: dict[Scene, Lighting] = {
    "day": Lighting((74, 148, 226), (196, 226, 246), (1, 1, 1), has_lamps=False),
    "night": Lighting((6, 10, 34), (38, 42, 86), (0.22, 0.24, 0.36), has_lamps=True),
    "fog": Lighting((176, 182, 190), (204, 208, 212), (0.8, 0.8, 0.8), has_lamps=False),
}


def draw(scene: Scene, count: int, seed: int = 0) -> NDArray[np.uint8]:
    """Returns `count` RGB frames, (count, 96, 128, 3), each with its own random traffic, clouds and noise."""
    rng = np.random.default_rng(seed)
    frames = np.empty((count, HEIGHT, WIDTH, 3), np.uint8)
    for frame in frames:
        image = _render_frame(scene, rng)
        exposed = np.asarray(image, np.float32) * rng.normal(1, 0.015)
        frame[:] = (exposed + SENSOR_NOISE * rng.standard_normal(frame.shape, np.float32)).clip(0, 255)
    return frames


def _render_frame(scene: Scene, rng: np.random.Generator) -> Image.Image:
    lighting = LIGHTING[scene]
    canvas = _render_sky(scene).copy()
    drawer = ImageDraw.Draw(canvas)
    for x, y in rng.uniform((-40, 4), (CANVAS_SIZE[0], 44), (2, 2)).tolist():
        drawer.ellipse((x, y + 6, x + 44, y + 17), lighting.apply_tint((244, 248, 252)))
        drawer.ellipse((x + 10, y, x + 32, y + 14), lighting.apply_tint((244, 248, 252)))
    canvas.paste(_render_street(scene), mask=_render_street(scene))
    for lane_row in LANE_ROWS:
        if rng.random() < 0.75:
            _draw_car(
                drawer,
                lighting,
                rng.uniform(-30, CANVAS_SIZE[0] - 10),
                lane_row,
                CAR_COLOURS[rng.integers(len(CAR_COLOURS))],
            )
    image = canvas.reduce(2)
    if scene == "fog":
        fog_layer = Image.new("RGB", image.size, FOG_COLOUR)
        return Image.blend(image.filter(ImageFilter.BoxBlur(1)), fog_layer, FOG_DENSITY)
    return image


@cache
def _render_sky(scene: Scene) -> Image.Image:
    lighting = LIGHTING[scene]
    rows = np.linspace(lighting.zenith, lighting.horizon, KERB_ROW).astype(np.uint8)
    sky = Image.new("RGB", CANVAS_SIZE)
    sky.paste(Image.fromarray(rows[:, None]).resize((CANVAS_SIZE[0], KERB_ROW)))
    if scene != "fog":
        ImageDraw.Draw(sky).circle((158, 26), 11, (226, 230, 240) if lighting.has_lamps else (255, 232, 140))
    return sky


@cache
def _render_street(scene: Scene) -> Image.Image:
    lighting = LIGHTING[scene]
    street = Image.new("RGBA", CANVAS_SIZE)
    drawer = ImageDraw.Draw(street)
    for left, right, top, wall_colour in HOUSES:
        drawer.rectangle((left, top, right, KERB_ROW), lighting.apply_tint(wall_colour))
        drawer.rectangle((left - 1, top - 3, right + 1, top), lighting.apply_tint((84, 70, 70)))
        for x in range(left + 6, right - 8, 13):
            for y in range(top + 8, KERB_ROW - 16, 17):
                is_lit = lighting.has_lamps and (x + y) % 3 > 0
                drawer.rectangle(
                    (x, y, x + 6, y + 9), (255, 208, 112) if is_lit else lighting.apply_tint((58, 76, 102))
                )
    drawer.rectangle((161, 108, 165, KERB_ROW), lighting.apply_tint((96, 68, 48)))
    drawer.circle((163, 100), 17, lighting.apply_tint((62, 138, 74)))
    drawer.rectangle((0, KERB_ROW, *CANVAS_SIZE), lighting.apply_tint((82, 86, 94)))
    drawer.rectangle((0, KERB_ROW - 2, CANVAS_SIZE[0], KERB_ROW + 7), lighting.apply_tint((182, 180, 172)))
    for x in range(6, CANVAS_SIZE[0], 36):
        drawer.rectangle((x, 165, x + 18, 167), lighting.apply_tint((236, 232, 208)))
    return street


def _draw_car(drawer: ImageDraw.ImageDraw, lighting: Lighting, x: float, lane_row: int, colour: Colour) -> None:
    drawer.rounded_rectangle((x + 9, lane_row - 20, x + 31, lane_row - 8), 4, lighting.apply_tint(colour))
    drawer.rectangle((x + 12, lane_row - 17, x + 28, lane_row - 12), lighting.apply_tint((176, 208, 228)))
    drawer.rounded_rectangle((x, lane_row - 12, x + 40, lane_row - 2), 3, lighting.apply_tint(colour))
    for wheel_x in (x + 9, x + 31):
        drawer.circle((wheel_x, lane_row - 2), 4, lighting.apply_tint((28, 28, 32)))
    if lighting.has_lamps:
        drawer.circle((x + 39, lane_row - 8), 3, (255, 244, 196))
        drawer.circle((x + 1, lane_row - 8), 2, (236, 48, 40))
