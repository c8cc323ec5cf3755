"""Where `waves` puts its windows."""

import numpy as np

from nattack_core.kernels.batch import Batch
from nattack_core.strategies._placement import Placement

SIDES, ONE = (64, 96), Batch(np.array([0]))
LEFT, RIGHT = np.array([[0, 0, 64, 48]]), np.array([[0, 48, 64, 48]])


def share_on_the_left(placement, slot=0):
    batch, sizes = Batch(np.array([slot]), np.array([2000])), np.full((2000, 2), 8)
    corners = placement.corners(batch, sizes, np.random.default_rng(0).random((5, 2000)))
    assert ((corners >= 0) & (corners + sizes <= SIDES)).all()
    return (corners[:, 1] + 4 < 48).mean()


def test_a_place_that_was_just_repainted_is_avoided_by_that_image_alone():
    placement = Placement(2, SIDES)
    placement.note(ONE, LEFT, np.ones(1))
    assert share_on_the_left(placement) < 0.15
    assert 0.45 < share_on_the_left(placement, slot=1) < 0.55
    placement.start(np.array([0]))
    assert 0.45 < share_on_the_left(placement) < 0.55


def test_of_two_rested_places_the_one_that_gained_is_preferred():
    placement, both = Placement(1, SIDES), Batch(np.array([0]), np.array([2]))
    placement.note(both, np.vstack([LEFT, RIGHT]), np.array([10.0, 0.0]))
    assert share_on_the_left(placement) > 0.7
