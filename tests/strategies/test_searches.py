"""What each search is for, on models whose weaknesses are known."""

import numpy as np
import pytest

from nattack_core import InputError, Prior, attack
from nattack_core.strategies.waves import Waves
from nattack_core.strategies.zoo import Zoo
from tests.support.models import BY_QUERIES, Linear, assert_same_outcome, pictures


def grey_images(count, *item):
    return 0.3 + 0.4 * pictures(count, *item)


def one_direction(slope, images, needed):
    """Two classes. Each image is broken by a move of `needed` along the L∞-best direction."""

    def model(batch):
        nearest = (
            np.abs(batch[:, None, ..., :4] - images[..., :4]).sum(axis=(2, 3, 4)).argmin(axis=1)
        )
        moved = ((batch - images[nearest]) * slope).sum(axis=(1, 2, 3)) / np.abs(slope).sum()
        return np.column_stack([np.full(len(batch), needed), moved])

    return model


@pytest.mark.parametrize("strategy", BY_QUERIES)
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.2), ("l2", 1.2)])
@pytest.mark.parametrize("targeted", [False, True])
def test_every_strategy_breaks_a_linear_model(strategy, norm, eps, targeted):
    model, images = Linear(64), grey_images(5, 1, 8, 8)
    targets = (model.predict(images) + 1) % 4 if targeted else None
    result = attack(model, images, eps=eps, norm=norm, targets=targets, strategy=strategy)
    assert result.success.all()


@pytest.mark.parametrize("item", [(1, 1, 1), (3, 1, 2), (1, 1, 300), (5, 6, 7), (3, 70, 90)])
@pytest.mark.parametrize("strategy", BY_QUERIES)
@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_odd_shapes_run_to_their_budget(item, strategy, norm):
    def model(batch):
        return np.column_stack([np.full(len(batch), 2.0), batch.mean(axis=(1, 2, 3))])

    result = attack(
        model, grey_images(1, *item), [0], eps=0.05, norm=norm, strategy=strategy, max_queries=302
    )
    assert (result.queries[0], result.success[0]) == (302, False)
    assert result.margin[0] > 0


def test_boundary_needs_only_the_class():
    model, images = Linear(64), grey_images(5, 1, 8, 8)

    def one_hot(batch):
        return np.eye(4)[model.predict(batch)]

    assert attack(one_hot, images, eps=0.6, norm="l2", strategy="boundary").success.all()
    near = attack(one_hot, images, eps=1e-4, strategy="boundary", max_queries=200)
    assert set(near.status) == {"not_broken"}
    constant = attack(
        lambda x: one_hot(0 * x), images, [0] * 5, strategy="boundary", max_queries=50
    )
    assert set(constant.status) == {"inconclusive"}


def test_zoo_reaches_fine_detail_only_after_refining():
    images = grey_images(1, 1, 64, 64)
    model = one_direction(np.indices((64, 64)).sum(axis=0) % 2 - 0.5, images, 0.002)
    coarse, refined = (
        attack(model, images, strategy=zoo, max_queries=6000)
        for zoo in (Zoo(), Zoo(refine_at=(2, 99)))
    )
    assert (coarse.success[0], refined.success[0]) == (False, True)


def test_what_the_pilot_learns_saves_queries_later(tmp_path):
    images = grey_images(32, 3, 16, 16)
    smooth = np.cos(np.arange(16) / 2.5)
    slope = np.array([1, -2, 1])[:, None, None] * np.outer(smooth, smooth)  # coarse, and in colour
    model = one_direction(slope, images, 0.02)
    first = attack(model, images, max_queries=100)
    first.prior.save(tmp_path / "prior.npz")
    alone, taught = (
        np.mean(
            [attack(model, images[[i]], max_queries=200, prior=prior).queries for i in range(8)]
        )
        for prior in (None, first.prior)
    )
    assert taught < 0.8 * alone
    from_file = attack(model, images, max_queries=30, prior=Prior.load(tmp_path / "prior.npz"))
    assert_same_outcome(from_file, attack(model, images, max_queries=30, prior=first.prior))
    with pytest.raises(InputError, match="another"):
        attack(Linear(64), pictures(5, 1, 8, 8), prior=first.prior)


def test_on_a_large_image_auto_finds_the_texture_that_a_model_reacts_to():
    def model(batch):  # sees the strength of fine horizontal stripes, whatever their sign
        down, across = (np.abs(np.diff(batch, axis=axis)).mean(axis=(1, 2, 3)) for axis in (2, 3))
        return np.column_stack([np.full(len(batch), 0.03), down - across])

    images = np.full((4, 3, 80, 80), 0.5, np.float32)
    assert attack(model, images, max_queries=200).success.all()
    assert not attack(model, images, max_queries=200, strategy="square").success.any()


@pytest.mark.parametrize("fires", ["near the boundary", "on one direction"])
def test_auto_gets_past_a_detector(fires):
    images = np.full((4, 1, 12, 12), 0.5, np.float32)
    slope, other = np.sign(np.random.default_rng(0).standard_normal((2, 144)))

    def model(batch):  # both measures run from -1 to 1 across the ball
        moves = (batch - 0.5).reshape(len(batch), -1) / (8 / 255)
        lift = moves @ slope / 144 - 0.25
        seen = moves @ (slope + other) / 144 - 0.1
        alarm = 0.6 - 2 * np.abs(lift - 0.1) if fires == "near the boundary" else seen
        return np.column_stack(
            [0 * lift, lift, np.maximum(lift, 0) + 3 * alarm - 0.3 * (lift < -0.2)]
        )

    assert attack(model, images, [0] * 4, reject_class=2, max_queries=3000).success.all()


@pytest.mark.parametrize(
    ("count", "reacts", "leads"), [(16, 1, True), (16, 0, False), (2, 1, False)]
)
def test_stripes_lead_towards_a_target_only_where_the_pilot_shows_that_texture_matters(
    monkeypatch, count, reacts, leads
):
    images, painted, tell = np.full((count, 1, 8, 8), 0.5, np.float32), [], Waves.tell
    slope = np.random.default_rng(0).normal(0, 0.1, (1, 8, 8))

    def model(batch):
        lift = ((batch - 0.5) * slope).sum(axis=(1, 2, 3)) + 20 * reacts * batch.std(axis=(1, 2, 3))
        return np.column_stack([0 * lift + 9, lift, 0 * lift - 1])

    monkeypatch.setattr(Waves, "tell", lambda *given: painted.append(given[3].rows) or tell(*given))
    attack(model, images, [0] * count, targets=[1] * count, max_queries=40)
    assert (sum(painted) > 30 * count) == leads
