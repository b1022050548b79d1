import uuid

import numpy as np


def list_records(feed, limit=500, **params):
    """Returns the records of every page."""
    records, cursor = [], {}
    while True:
        page = feed.get("/images", limit=limit, **params, **cursor)
        records += page["images"]
        if page["next"] is None:
            return records
        cursor = {"cursor": page["next"]}


def list_ids(feed, **params):
    return [record["id"] for record in list_records(feed, **params)]


def create_ids(count):
    """Returns ids that no other test stores, so that a search of the disk finds only these."""
    return np.array([uuid.uuid4().hex for _ in range(count)])


def draw_distinct_images(count, seed=0):
    """Returns images of random 4×4 blocks, of which no two are near copies."""
    return np.random.default_rng(seed).integers(20, 235, (count, 4, 4, 3), np.uint8).repeat(4, 1).repeat(4, 2)


def add_noise(images, seed=0):
    return (images + np.random.default_rng(seed).normal(0, 3, images.shape)).clip(0, 255).astype(np.uint8)
