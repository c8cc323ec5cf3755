"""`nattack-paper` against Algorithm 1, transcribed in float64 with none of the engine's code."""

import numpy as np
import pytest
from scipy import ndimage

from benchmarks.graphs import weights
from nattack_core import attack
from nattack_core.kernels.noise import keyed_bits, normal
from nattack_core.strategies import resolve

STEPS, SAMPLES, SIGMA, ETA, SEED = 20, 300, 0.1, 0.008, 7


def shared_noise(shape):
    """The engine's draws for image 0, by number. The noise is the one thing that both sides share."""
    area = shape[1] * shape[2]
    table = normal(2**22 + area).astype(np.float64)

    def draw(number):
        offsets = (keyed_bits(SEED, 0, number, np.arange(shape[0])) % 2**22).tolist()
        return np.stack([table[at : at + area] for at in offsets]).reshape(shape)

    return draw


def algorithm_1(x, logits_of, norm, tau):
    """Yields each step's population."""
    seed_shape = (len(x), min(32, x.shape[1]), min(32, x.shape[2]))
    draw = shared_noise(seed_shape)
    down, across = (
        ndimage.zoom(np.eye(small), (large / small, 1), order=1, mode="nearest", grid_mode=True)
        for small, large in zip(seed_shape[1:], x.shape[1:], strict=True)
    )
    mu = SIGMA * draw(0)
    for t in range(STEPS):
        epsilon = np.stack([draw(1 + t * SAMPLES + i) for i in range(SAMPLES)])
        z = np.arctanh((2 * x - 1) * (1 - 1e-5)) + down @ (mu + SIGMA * epsilon) @ across.T
        delta = (np.tanh(z) + 1) / 2 - x
        if norm == "linf":
            delta = delta.clip(-tau, tau)
        else:
            lengths = np.sqrt((delta**2).sum(axis=(1, 2, 3), keepdims=True))
            delta *= np.minimum(1, tau / lengths)
        yield x + delta
        scores = logits_of(x + delta)
        f = np.maximum(0, scores[:, 0] - scores[:, 1:].max(axis=1))
        mu = mu - ETA / (SAMPLES * SIGMA) * np.tensordot((f - f.mean()) / f.std(), epsilon, 1)


@pytest.mark.parametrize(
    ("shape", "norm", "tau"),
    [((3, 32, 32), "linf", 8 / 255), ((1, 45, 50), "linf", 8 / 255), ((1, 12, 12), "l2", 0.3)],
)
def test_twenty_steps_match_algorithm_1(shape, norm, tau):
    x = np.random.default_rng(0).random(shape).astype(np.float32)
    matrix, seen = weights(x.size).astype(np.float64) / np.sqrt(x.size), []

    def logits_of(batch):  # class 0 leads by more than the ball can undo
        return np.sin((batch - x).reshape(len(batch), -1) @ matrix) + np.array([2.1, 0, 0, 0])

    def model(batch):
        seen.append(batch)
        return logits_of(batch)

    budget = 1 + STEPS * SAMPLES
    attack(
        model,
        x[None],
        [0],
        eps=tau,
        norm=norm,
        strategy="nattack-paper",
        max_queries=budget,
        seed=SEED,
    )
    # The last row is a known image, which shows that the model has not changed.
    ours = np.concatenate(seen)[-budget:-1].reshape(STEPS, SAMPLES, *shape)
    theirs = np.stack(list(algorithm_1(x.astype(np.float64), logits_of, norm, tau)))
    assert np.abs(theirs[-1].mean(axis=0) - theirs[0].mean(axis=0)).max() > 0.005  # it moved
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=5e-5, equal_nan=False)


def test_the_defaults_are_the_papers():
    paper = resolve("nattack-paper")
    assert (paper.samples, paper.sigma, paper.rate, paper.seed_side) == (300, 0.1, 0.008, 32)
    assert paper.default_budget == 180_001
