"""Draws docs/images/inspection.png from a running server's overlays: python -m benchmarks.inspection_figure URL"""

import io
import sys
from pathlib import Path

import httpx
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from tests.feeds import Feed
from tests.parts import PRODUCTS, SIDE, add_crack, add_stain, draw_parts

GAP_WIDTH, CAPTION_HEIGHT = 8, 34


def main() -> None:
    feed = Feed(httpx.Client(base_url=sys.argv[1], timeout=600), "inspection-picture", inspect=True)
    for product in PRODUCTS:
        feed.post("/environments", draw_parts(product, 32), {"name": product}).raise_for_status()
    feed.wait_until_trained()
    bracket, washer, cloth = (draw_parts(product, 2, 1) for product in PRODUCTS)
    images = np.stack(
        [bracket[0], add_crack(bracket[1]), add_stain(washer[0], (0.72, 0.33)), add_crack(cloth[0], (0.6, 0.4))]
    )
    figure = Image.new("RGB", (len(images) * (SIDE + GAP_WIDTH) - GAP_WIDTH, SIDE + CAPTION_HEIGHT), "white")
    drawer, font = ImageDraw.Draw(figure), ImageFont.load_default(18)
    for index, prediction in enumerate(feed.post("/environment", images).json()["predictions"]):
        overlay = feed.post("/explain", images[index][None], {"overlay": True}).content
        figure.paste(Image.open(io.BytesIO(overlay)), (index * (SIDE + GAP_WIDTH), 0))
        verdict = "flagged" if prediction["score"] >= 1 else "good"
        caption = f"{PRODUCTS[prediction['environment']]}: {verdict}, score {prediction['score']:.1f}"
        drawer.text((index * (SIDE + GAP_WIDTH) + 4, SIDE + 7), caption, "black", font)
    figure.quantize(256, Image.Quantize.MAXCOVERAGE).save(Path(__file__).parents[1] / "docs/images/inspection.png")
    feed.http.delete(f"/streams/{feed.name}")


if __name__ == "__main__":
    main()
