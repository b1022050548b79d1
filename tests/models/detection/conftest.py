import numpy as np
import pytest

from tests.models.detection.streams import ImagePool, Stream, draw_shapes


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(scope="session")
def discs():
    return ImagePool.from_images(draw_shapes("discs", 12000, np.random.default_rng(1)))


@pytest.fixture(scope="session")
def boxes():
    return ImagePool.from_images(draw_shapes("boxes", 2000, np.random.default_rng(2)))


@pytest.fixture(scope="session")
def lines():
    return ImagePool.from_images(draw_shapes("lines", 2000, np.random.default_rng(3)))


@pytest.fixture
def stream():
    return Stream()
