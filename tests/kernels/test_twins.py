"""Each CUDA kernel, through its real launcher, against its NumPy definition."""

import dataclasses

import numpy as np
import pytest

from nattack_core.kernels import bank, gaps, launch, nes, votes
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import CPU, to_host
from nattack_core.kernels.margin import margins, margins_and_losses
from nattack_core.kernels.noise import normal, read_noise
from nattack_core.kernels.paint import TURN, Strokes, paint
from nattack_core.kernels.project import Feed, project_l2, project_linf
from nattack_core.kernels.rows import copy_rows
from nattack_core.strategies._covariance import Covariance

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
def test_project_linf_bit_for_bit(twins, shape, grid, probes, kind):
    def compute(device):
        rows, clean = (
            uniform(device, BATCH.rows, *shape, low=-0.2, high=0.2),
            uniform(device, SLOTS, *shape, seed=4),
        )
        return project_linf(rows, BATCH, clean, 0.1, grid, probes, feed(shape, kind)), rows

    twins(compute)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("grid", [False, True])
@pytest.mark.parametrize("radius", [0.0061, 0.43, 50.0])
def test_project_l2(twins, shape, grid, radius):
    def compute(device):
        rows = uniform(device, BATCH.rows, *shape, low=-0.6, high=0.6)
        clean = device.xp.rint(uniform(device, SLOTS, *shape, seed=4) * 255) / 255
        fed = project_l2(rows, BATCH, clean, radius, grid, PROBES, feed(shape, "NHWC"))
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
def test_margins_and_losses(twins, classes, targeted, reject):
    scores = uniform(CPU, 6, classes, low=-9, high=9)
    scores[1, 2], scores[2, 0], scores[3, -1] = 20, np.nan, np.nan
    named = np.array([0, 1, 0, 1, 1, 0])
    assert np.isnan(margins(scores, named, targeted, reject)).nonzero()[0].tolist() == [2, 3]

    def both(device):
        return margins_and_losses(device.put(scores), named, targeted, reject)

    twins(lambda device: [both(device)[0]], equal_nan=True)
    twins(lambda device: [both(device)[1]], 1e-5 * targeted, equal_nan=True)


def test_a_launch_with_the_wrong_scalar_width_is_caught(simulation):
    from nattack_core.kernels.device import gpu

    out = uniform(gpu(0), 1)
    arguments = out, out, np.int32([0]), np.int32(0), np.int32(-1), np.int32(1), np.int32(1)
    with pytest.raises(AssertionError, match="parameter 6 is int64, not int32"):
        launch.launch("margin", "margins_and_losses", 1, *arguments)


@pytest.mark.parametrize("size", [1, 255, 257, 1000])
def test_the_bank_stores_multiplies_and_adds(twins, size):
    used, places = np.array([20, 5, 9]), np.array([15, 0, 1, 0, 3, 4])

    def compute(device):
        vectors = uniform(device, SLOTS, 20, size, low=-1)
        rows, variances = (
            uniform(device, BATCH.rows, size, seed=1),
            uniform(device, 3, size, seed=3),
        )
        gains = bank.bank_store(vectors, BATCH.slot_of_row, places, rows, variances, places % 3)
        dots = bank.bank_dots(vectors, BATCH, used, rows)
        weights = uniform(device, 3, 4, 16, low=-1, seed=2)
        bank.bank_add(vectors, BATCH.slots, used, weights, np.float32([1, 0.5, 1]))
        return gains, dots, vectors

    twins(compute, 1e-4)


@pytest.mark.parametrize("changing", [[False] * 3, [True, False, True]])
def test_bank_weights(twins, changing):
    batch, places = Batch(BATCH.slots, np.array([16, 1, 2])), np.r_[5:16, 0:5, 7, 15, 0]
    moves = uniform(CPU, SLOTS, 16, 30, low=-1)
    grams, old = moves @ moves.transpose(0, 2, 1), uniform(CPU, SLOTS, 16, 16, seed=1)
    grams[3, 4, :] = grams[3, :, 4] = 0  # a place that is not used yet
    rows = grams[batch.slot_of_row, places]
    dots = np.hstack([uniform(CPU, batch.rows, 4), rows])

    def compute(device):
        gram = device.put(np.where(np.arange(SLOTS)[:, None, None] == 2, old, grams))
        products = device.put(dots), device.put(1.5 * rows) if any(changing) else None
        both = uniform(device, batch.rows, 4, seed=2), uniform(device, SLOTS, 4, seed=3)
        flags = np.array(changing)
        return *bank.bank_weights(gram, batch, places, products, flags, both, 0.1), gram

    twins(compute, 1e-5)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("corners", [False, True])
def test_set_lengths(twins, shape, corners):
    def compute(device):
        downhill, clean = uniform(device, 3, *shape, low=-1), uniform(device, SLOTS, *shape, seed=1)
        plain, levelled = (uniform(device, BATCH.rows, *shape, low=-1, seed=2) for _ in range(2))
        levelled += downhill[device.put(BATCH.population_of_row)] * 1.5
        lengths = np.linspace(0.1, 0.6, BATCH.rows)
        votes.set_lengths(plain, BATCH, corners, lengths)
        votes.set_lengths(levelled, BATCH, corners, lengths, (~PROBES, downhill, clean))
        return plain, levelled

    twins(compute, 1e-5)


@pytest.mark.parametrize("size", [1, 255, 257])
def test_count_votes(twins, size):
    def compute(device):
        filters, moves = uniform(device, SLOTS, 4, size), uniform(device, BATCH.rows, size, seed=1)
        variances, weights = uniform(device, 2, size, seed=2), uniform(CPU, BATCH.rows, 3)
        settings = np.float32([[0, 0.01], [0.4, 0], [1, 0.2]])
        votes.count_votes(filters, BATCH, moves, variances, weights, settings)
        return [filters]

    twins(compute, 1e-5)


def test_bank_catch_up(twins):
    signs = np.random.default_rng(0).integers(-1, 2, (3, 4, 6)).astype(np.float32)

    def compute(device):
        vectors, table = uniform(device, SLOTS, 20, 300), uniform(device, 5, 6, 257, seed=1)
        stages = np.array([[-1, 0], [1, 4], [-1, 3]])
        bank.bank_catch_up(vectors, BATCH.slots, signs, table, stages, 0.3)
        return [vectors]

    twins(compute, 1e-6)


@pytest.mark.parametrize("classes", [3, 4, 5, 257])
@pytest.mark.parametrize(("ally", "sign"), [(None, 1), (2, 1), (None, -1)])
def test_gaps_bit_for_bit(twins, classes, ally, sign):
    scores, own = uniform(CPU, 6, classes, low=-9, high=9), np.array([0, 1, 0, 1, 1, 0])
    scores[0, 1] = -1e15
    ranked = np.argsort(-gaps.without_own(scores, own, ally))
    rivals = ranked[:, np.minimum(np.arange(3), classes - 2 - (ally is not None))]
    twins(lambda device: [gaps.gaps(device.put(scores), own, rivals, ally, sign)])


@pytest.mark.parametrize("targeted", [False, True])
def test_attention(twins, targeted):
    slots, values = np.arange(600)[::-2], np.rint(uniform(CPU, 600, 4, low=-3, high=3))  # with ties
    eligible = None if targeted else (slots[:, None] % 3 == 0) == (np.arange(4) == 3)
    twins(lambda device: [gaps.attention(device.put(values), slots, eligible)], 1e-6)


@pytest.mark.parametrize("shape", [*SHAPES, (3, 64, 64)])
def test_fields(twins, shape):
    def compute(device):
        covariance = Covariance(device, shape)
        fields, last = covariance.fields, len(covariance.bands.counts) - 1
        clean, best = (uniform(device, SLOTS, *shape, seed=seed) for seed in (1, 2))
        contrast = uniform(device, SLOTS, 1, *shape[1:], low=0.2, seed=3)
        vectors = uniform(device, SLOTS, 20, fields.size, low=-1, seed=4)
        attention = device.put(np.float32([[0, 1, 0, 0], [0.2, 1, 0, 0.7], [0, 0, 0, 1]]))
        means = fields.means(vectors, BATCH.slots, attention, (clean, best, contrast), -2.0, 0.5)
        bands, signs = np.array([0, last, 1, last, last - 1, 0]), np.ones((BATCH.rows, shape[0]))
        offsets, lengths = np.int32([0, 7, 900, 31, 5, 77]), np.linspace(0.5, 1, BATCH.rows)
        textures = covariance.textures(device.put(normal(5000)), offsets, bands, signs, lengths)
        rows = uniform(device, BATCH.rows, *shape)
        fields.sample(rows, BATCH, means, textures, contrast)
        return means, rows, fields.coefficients(rows, BATCH.slot_of_row, best, contrast, 0.7)

    twins(compute, 1e-4)


@pytest.mark.parametrize("shape", SHAPES)
def test_copy_rows_bit_for_bit(twins, shape):
    def compute(device):
        target, source = uniform(device, SLOTS, *shape), uniform(device, 3, *shape, seed=1)
        copy_rows(target, BATCH.slots, source, np.array([1, 1, 0]))
        return [target]

    twins(compute)


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("in_place", [False, True])
def test_paint_bit_for_bit(twins, shape, in_place):
    rng = np.random.default_rng(0)
    sizes = rng.integers(0, np.add(shape[1:], 1), (BATCH.rows, 2))
    windows = np.hstack([rng.integers(0, np.add(shape[1:], 1) - sizes), sizes]).astype(np.int32)
    waves = rng.integers(-TURN // 2, TURN, (BATCH.rows, 3), np.int32)
    rings = rng.integers(0, (TURN, *shape[1:]), (BATCH.rows, 3), np.int32)
    rings[::3, 0] = 0
    strokes = Strokes(windows, waves, rings, uniform(CPU, BATCH.rows, shape[0], low=-1))

    def compute(device):
        source = uniform(device, SLOTS, *shape)
        target = source if in_place else uniform(device, SLOTS, *shape, seed=1)
        paint(target, source, BATCH.slots if in_place else np.array([1, 1, 0]), BATCH, strokes)
        return [target]

    twins(compute)


@pytest.mark.parametrize("shape", SHAPES)
def test_read_noise_bit_for_bit(twins, shape):
    twins(lambda device: [read_noise(device.put(normal(4000)), np.int32([0, 1954, 7]), shape)])
