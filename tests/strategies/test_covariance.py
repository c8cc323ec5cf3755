"""Slopes held as coefficients must mean what they would as pixels."""

import numpy as np
import pytest

from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import CPU
from nattack_core.kernels.rows import rms
from nattack_core.strategies._covariance import Covariance
from tests.support.models import pictures

SHAPES = [(1, 28, 28), (3, 32, 20), (4, 5, 9)]


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, np.float32)


@pytest.mark.parametrize("shape", SHAPES)
def test_a_slope_predicts_the_same_change_in_either_form(shape):
    covariance = Covariance(CPU, shape)
    contrast = covariance.contrast(pictures(2, *shape))
    slopes, moves = normal(2, covariance.fields.size), normal(2, *shape)
    in_pixels = (covariance.fields.pixels(slopes, contrast) * moves).sum(axis=(1, 2, 3))
    coefficients = covariance.fields.coefficients(moves, np.arange(2), 0 * moves, contrast, 1)
    in_coefficients = (slopes * coefficients).sum(axis=1)
    np.testing.assert_allclose(in_coefficients, in_pixels, atol=1e-3)
    np.testing.assert_allclose(
        covariance.fields.pixels(covariance.as_first_field(moves)), moves, atol=1e-4
    )


@pytest.mark.parametrize("shape", SHAPES)
def test_noise_has_its_length_and_stays_in_its_band(shape):
    covariance = Covariance(CPU, shape)
    count = len(covariance.bands.counts) - 1  # the last band is masked by the contrast
    contrast, lengths = covariance.contrast(pictures(count, *shape)), 1.0 + np.arange(count)
    each, signs = np.arange(count, dtype=np.int32), np.sign(normal(count, shape[0]))
    textures = covariance.textures(normal(4000), 99 * each, each, signs, lengths)
    noise = np.zeros((count, *shape), np.float32)
    covariance.fields.sample(noise, Batch(each), noise.copy(), textures, contrast)
    np.testing.assert_allclose(rms(noise).ravel(), lengths, 1e-4)
    outside = covariance.variances(np.eye(count + 1)[:-1])[:, : covariance.fields.plain_size] == 0
    assert outside.any(axis=1).all()
    assert np.abs(covariance.as_first_field(noise)[outside]).max() < 1e-3
