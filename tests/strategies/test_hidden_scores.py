"""A model is no harder to fool for hiding its scores, or for adding slight noise to them."""

import numpy as np
import pytest

from benchmarks import disguises
from nattack_core import attack
from nattack_core.strategies.averaging import Averaging
from tests.support.models import Linear, pictures

IMAGES = 0.3 + 0.4 * pictures(9, 1, 8, 8)
MODEL = Linear(64, classes=6)
LABELS = MODEL.predict(IMAGES)


def least_radii(norm, targets=None):
    """The exact distance to the nearest rival's boundary, or a lower bound for a target."""
    scores, rows = MODEL.scores(IMAGES), np.arange(len(IMAGES))
    slopes = MODEL.weights.T[LABELS, None] - MODEL.weights.T
    lengths = np.linalg.norm(slopes, 1 if norm == "linf" else 2, axis=2) + 1e-30
    radii = (scores[rows, LABELS, None] - scores) / lengths
    radii[rows, LABELS] = np.inf
    return radii.min(axis=1) if targets is None else radii[rows, targets]


def run(disguise, norm="linf", room=1.6, **options):
    """The scale makes the largest lead about 15, as in a trained network."""
    scale = 15 / np.diff(np.sort(MODEL.scores(IMAGES))[:, -2:]).max()
    options = {"eps": room * float(least_radii(norm).max()), "max_queries": 1500, **options}
    return attack(lambda x: disguise(scale * MODEL(x)), IMAGES, LABELS, norm=norm, **options)


OTHERS = {
    "the lead's reciprocal": lambda z: disguises.with_lead(z, lambda lead: 1 + 1 / (lead + 0.1)),
    "ranks": lambda z: z.argsort(axis=1).argsort(axis=1).astype(float),
    "whole numbers": lambda z: np.floor(z) + 0.5 * disguises.one_hot(z),
    "a constant lead": lambda z: disguises.with_lead(z, lambda lead: 0 * lead + 2),
}


@pytest.mark.parametrize("name", disguises.DISGUISES | OTHERS)
def test_every_image_falls_behind_every_disguise(name):
    result = run((disguises.DISGUISES | OTHERS)[name])
    assert result.success.all()
    assert (MODEL.predict(result.adversarial) != LABELS).all()


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_the_class_alone_reaches_a_target(norm):
    targets = np.argsort(MODEL.scores(IMAGES))[:, -2]
    eps = 2.5 * float(least_radii(norm, targets).max())
    result = run(disguises.one_hot, norm, eps=eps, targets=targets, max_queries=3000)
    assert (MODEL.predict(result.adversarial) == targets).all()


def test_the_class_alone_gives_real_verdicts_unless_it_never_changes():
    safe = run(disguises.one_hot, eps=0.5 * float(least_radii("linf").min()), max_queries=150)
    assert set(safe.status) == {"not_broken"}
    constant = attack(lambda x: np.eye(3)[[1] * len(x)], IMAGES[:2], [1, 1], max_queries=100)
    assert set(constant.status) == {"inconclusive"}


def test_the_pilot_tells_true_scores_from_bent_ones():
    def outcomes(disguise):
        return run(disguise, room=0.3, max_queries=40).prior.tables["score_checks"][-1].tolist()

    assert outcomes(lambda z: 3 * z + 1)[1] == 0
    passed, failed = outcomes(disguises.sawtooth)
    assert failed > passed


def test_slight_noise_costs_next_to_nothing():
    plain, noisy = run(lambda z: z), run(disguises.with_noise(1e-3))
    assert noisy.randomised
    assert np.median(noisy.queries - plain.queries) <= 2


def test_an_image_that_is_noisier_than_the_probes_is_searched_by_averaging(monkeypatch):
    generator, averaged, tell = np.random.default_rng(0), set(), Averaging.tell

    def model(batch):  # only bright images are very noisy, and the probes are made from dark ones
        spread = np.where(np.abs(batch - 0.9).max(axis=(1, 2, 3)) < 0.09, 1, 0.05)
        return np.column_stack([9 + spread * generator.normal(size=len(batch)), 0 * spread])

    def recording(self, state, slots, batch, answer):
        averaged.update(slots.image[batch.slots].tolist())
        tell(self, state, slots, batch, answer)

    monkeypatch.setattr(Averaging, "tell", recording)
    images = np.float32([0.3] * 4 + [0.9] * 4)[:, None, None, None] + np.zeros((1, 4, 4), "f")
    attack(model, images, [0] * 8, eps=0.01, max_queries=120)
    assert averaged >= {4, 5, 6, 7}


def test_slight_noise_elsewhere_does_not_vouch_for_a_coin_toss_at_the_boundary():
    generator = np.random.default_rng(0)

    def model(batch):  # a moved image is wrong in three draws of ten, and by a wide margin
        moved = np.abs(batch - 0.5).max(axis=(1, 2, 3))
        wrong = (moved > 0.001) & (moved < 0.04) & (generator.random(len(batch)) < 0.3)
        return np.column_stack([generator.normal(1, 1e-3, len(batch)), 2.0 * wrong])

    images = np.full((6, 1, 4, 4), 0.5, np.float32)
    assert not attack(model, images, [0] * 6, max_queries=200).success.any()
