"""Each CUDA kernel, through its real launcher, against its NumPy definition."""

import dataclasses

import numpy as np
import pytest

from nattack_core.kernels import launch, nes
from nattack_core.kernels.bank import bank_add, bank_dots
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import CPU, to_host
from nattack_core.kernels.finish import Feed, finish_l2, finish_linf
from nattack_core.kernels.margin import margins
from nattack_core.kernels.noise import normal, read_noise
from nattack_core.kernels.paint import TURN, Strokes, paint

SHAPES = [(1, 1, 1), (1, 15, 17), (1, 1, 257), (3, 7, 5), (2, 33, 31)]
BATCH = Batch(np.array([2, 0, 3]), np.array([3, 1, 2]))
PROBES = np.array([False, True, False, False, False, True])
SLOTS = 4


@pytest.fixture(params=[launch.MAX_BLOCKS, 2], ids=["whole grid", "striding"])
def twins(request, gpu, monkeypatch):
    """Runs `compute(device)` on both devices and compares the arrays that it returns."""
    monkeypatch.setattr(launch, "MAX_BLOCKS", request.param)

    def compare(compute, tolerance=0.0, equal_nan=False):
        for ours, theirs in zip(compute(CPU), compute(gpu), strict=True):
            np.testing.assert_allclose(to_host(theirs), ours, 0, tolerance, equal_nan=equal_nan)

    return compare


def uniform(device, *shape, low=0.0, high=1.0, seed=0):
    return device.put(np.random.default_rng(seed).uniform(low, high, shape).astype(np.float32))


def seeds(device, shape, smaller):
    size = tuple(-(-side // 3) if smaller else side for side in shape[1:])
    offsets = np.random.default_rng(1).integers(0, 2000, (BATCH.rows, shape[0]), np.int32)
    return nes.Seeds(device.put(normal(4000)), offsets, uniform(CPU, BATCH.rows, low=-1), size)


def feed(shape, kind):
    mean, std = tuple(np.linspace(100, 120, shape[0])), tuple(np.linspace(50, 60, shape[0]))
    whole = Feed(255.0, mean, std, reverse_channels=True, channels_last=True)
    return {"none": Feed(), "NHWC": whole, "NCHW": dataclasses.replace(whole, channels_last=False)}[
        kind
    ]


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("smaller", [False, True])
@pytest.mark.parametrize("shifted", [False, True])
def test_sample(twins, shape, smaller, shifted):
    def compute(device):
        out = uniform(device, BATCH.rows, *shape)
        shift = uniform(device, SLOTS, *shape, seed=2) if shifted else None
        mean = uniform(device, SLOTS, *shape, low=-2, high=2)
        nes.sample(out, BATCH, seeds(device, shape, smaller), mean, 0.5, shift)
        return [out]

    twins(compute, 1e-6)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("smaller", [False, True])
def test_update(twins, shape, smaller):
    def compute(device):
        mean, weights = uniform(device, SLOTS, *shape), uniform(device, BATCH.rows, low=-2, seed=3)
        keep, rate = np.float32([[0.9, 1, 0.5], [-0.3, 0.2, 1]])
        nes.update(mean, BATCH, seeds(device, shape, smaller), weights, keep, rate)
        return [mean]

    twins(compute, 2e-6)


@pytest.mark.parametrize("memory", [0, 0.8])
def test_z_scores(twins, memory):
    batch = Batch(np.array([4, 0, 2, 1, 3]), np.array([1, 255, 257, 2, 300]))
    losses = uniform(CPU, batch.rows, high=9)
    losses[-300:] = 0.7  # a tie

    def compute(device):
        spread = device.put(np.float32([0, 2, 3, 0, 0]))
        scores = nes.z_scores(batch, device.put(losses), spread, memory)
        assert not to_host(scores)[-300:].any()
        return scores, spread

    twins(compute, 1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("grid", [False, True])
@pytest.mark.parametrize(("probes", "kind"), [(None, "none"), (PROBES, "NHWC"), (None, "NCHW")])
def test_finish_linf_bit_for_bit(twins, shape, grid, probes, kind):
    def compute(device):
        rows, clean = (
            uniform(device, BATCH.rows, *shape, low=-0.2, high=0.2),
            uniform(device, SLOTS, *shape, seed=4),
        )
        return finish_linf(rows, BATCH, clean, 0.1, grid, probes, feed(shape, kind)), rows

    twins(compute)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("grid", [False, True])
@pytest.mark.parametrize("radius", [0.0061, 0.43, 50.0])
def test_finish_l2(twins, shape, grid, radius):
    def compute(device):
        rows = uniform(device, BATCH.rows, *shape, low=-0.6, high=0.6)
        clean = device.xp.rint(uniform(device, SLOTS, *shape, seed=4) * 255) / 255
        fed = finish_l2(rows, BATCH, clean, radius, grid, PROBES, feed(shape, "NHWC"))
        return fed / 5, rows

    twins(compute, 1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kind", ["NHWC", "NCHW"])
def test_preprocess_bit_for_bit(twins, shape, kind):
    twins(lambda device: [feed(shape, kind).apply(uniform(device, 3, *shape))])


@pytest.mark.parametrize("classes", [3, 255, 257, 1000])
@pytest.mark.parametrize(
    ("targeted", "reject"), [(False, None), (False, 2), (True, None), (True, 2)]
)
def test_margins_bit_for_bit(twins, classes, targeted, reject):
    scores = uniform(CPU, 6, classes, low=-9, high=9)
    scores[1, 2], scores[2, 0], scores[3, -1] = 20, np.nan, np.nan
    named = np.array([0, 1, 0, 1, 1, 0])
    assert np.isnan(margins(scores, named, targeted, reject)).nonzero()[0].tolist() == [2, 3]
    twins(lambda device: [margins(device.put(scores), named, targeted, reject)], equal_nan=True)


def test_a_launch_with_the_wrong_scalar_width_is_caught(simulation):
    from nattack_core.kernels.device import gpu

    out = uniform(gpu(0), 1)
    arguments = out, out, np.int32([0]), np.int32(0), np.int32(-1), np.int32(1), np.int32(1)
    with pytest.raises(AssertionError, match="parameter 6 is int64, not int32"):
        launch.launch("margin", "margins", 1, *arguments)


@pytest.mark.parametrize("size", [1, 255, 257, 1000])
def test_bank(twins, size):
    used = np.array([7, 3, 5])

    def compute(device):
        bank, rows = (
            uniform(device, SLOTS, 7, size, low=-1),
            uniform(device, BATCH.rows, size, seed=1),
        )
        dots = bank_dots(bank, BATCH, used, rows)
        bank_add(bank, BATCH.slots, used, uniform(device, 3, 2, 5, low=-1, seed=2))
        return dots, bank

    twins(compute, 3e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("in_place", [False, True])
def test_paint_bit_for_bit(twins, shape, in_place):
    rng = np.random.default_rng(0)
    sizes = rng.integers(0, np.add(shape[1:], 1), (BATCH.rows, 2))
    windows = np.hstack([rng.integers(0, np.add(shape[1:], 1) - sizes), sizes]).astype(np.int32)
    waves = rng.integers(-TURN // 2, TURN, (BATCH.rows, 3), np.int32)
    strokes = Strokes(windows, waves, uniform(CPU, BATCH.rows, shape[0], low=-1))

    def compute(device):
        source = uniform(device, SLOTS, *shape)
        target = source if in_place else uniform(device, SLOTS, *shape, seed=1)
        paint(target, source, BATCH.slots if in_place else np.array([1, 1, 0]), BATCH, strokes)
        return [target]

    twins(compute)


@pytest.mark.parametrize("shape", SHAPES)
def test_read_noise_bit_for_bit(twins, shape):
    twins(lambda device: [read_noise(device.put(normal(4000)), np.int32([0, 1954, 7]), shape)])
