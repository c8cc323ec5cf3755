"""The NumPy definitions against outside facts."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.graphs import as_floats
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import CPU
from nattack_core.kernels.margin import margins
from nattack_core.kernels.noise import keyed_bits
from nattack_core.kernels.paint import TURN, Strokes, paint
from nattack_core.kernels.project import Feed, project_l2
from nattack_core.kernels.separable import bilinear_weights, resizer, upsample
from nattack_core.threat.region import Region
from tests.support.models import pictures


@pytest.mark.parametrize(
    ("small", "large"), [((32, 32), (224, 224)), ((32, 32), (299, 299)), ((5, 3), (7, 50))]
)
def test_upsampling_matches_pillow(small, large):
    plane = pictures(1, *small)[0]
    expected = Image.fromarray(plane).resize(large[::-1], Image.Resampling.BILINEAR)
    np.testing.assert_allclose(upsample(plane, large), expected, atol=1e-6, equal_nan=False)


@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 32, 32), (3, 224, 224)])
@pytest.mark.parametrize("eps", [1 / 255, 0.01, 0.1, 0.5, 3.0])
@pytest.mark.parametrize("direction", [np.sign, np.positive], ids=["equal moves", "gaussian"])
def test_l2_on_the_grid_uses_nearly_all_of_the_radius(shape, eps, direction):
    images = pictures(2, *shape, dtype=np.uint8)
    images[1, :, ::2] = 0  # like a digit, where half of the moves are clipped away
    ball = Region.of(eps, "l2", images.dtype, images[0].size)
    rows = direction(np.random.default_rng(0).standard_normal(images.shape, np.float32))
    batch = Batch(np.arange(2), np.ones(2))
    project_l2(rows, batch, as_floats(images), ball.inner_radius, True, None, Feed())
    np.testing.assert_array_equal(rows, as_floats(ball.export(rows, images)))
    used = ball.distances(ball.export(rows, images), images) / ball.radius
    assert ((used >= 0.95) & (used <= 1)).all()


@pytest.mark.parametrize(("large", "small"), [((299, 120), (48, 20)), ((1000, 3), (9, 3))])
def test_a_resize_in_strips_equals_the_whole_product(large, small):
    down, across = map(bilinear_weights, large, small)
    resize, fine, coarse = (
        resizer(CPU, large, small),
        pictures(2, 3, *large),
        pictures(2, 3, *small),
    )
    np.testing.assert_allclose(resize(coarse), down @ coarse @ across.T, 1e-5)
    np.testing.assert_allclose(resize.transposed(fine), down.T @ fine @ across, 1e-5)


def test_margins_by_hand():
    scores, first = np.float32([[5, 3, 9, 1]]), np.array([0])
    assert margins(scores, first, False, None) == -4
    assert margins(scores, first, False, 2) == 6  # being rejected is no success
    assert margins(scores, first, True, None) == 4


def test_keyed_bits_differ_with_each_key_and_its_place():
    keys = np.indices((20, 20, 20)).reshape(3, -1)
    bits = keyed_bits(*keys)
    assert len(set(bits.tolist())) == 8000
    assert abs((bits & 1).mean() - 0.5) < 0.03


def test_a_resize_may_shrink_so_much_that_whole_strips_go_unused():
    planes = pictures(2, 1, 512, 512)
    down = bilinear_weights(2, 512)
    np.testing.assert_allclose(upsample(planes, (2, 2)), down @ planes @ down.T, 1e-5)


def test_rings_change_sign_with_the_distance_from_their_centre():
    canvas = np.zeros((1, 1, 30, 40), np.float32)
    window, rings = np.int32([[2, 5, 25, 31]]), np.int32([[TURN // 8, 10, 12]])
    strokes = Strokes(window, np.zeros((1, 3), np.int32), rings, np.ones((1, 1), np.float32))
    paint(canvas, canvas, np.array([0]), Batch(np.array([0])), strokes)
    distances = np.hypot(*(np.mgrid[:25, :31] - np.array([10, 12])[:, None, None]))
    np.testing.assert_array_equal(canvas[0, 0, 2:27, 5:36], np.where(distances % 8 < 4, 1, -1))
    assert np.count_nonzero(canvas) == 25 * 31
