import json

import numpy as np
import pytest

from nattack_core import InputError, attack, demo, load_run
from tests.support.command import nattack
from tests.support.models import Linear, assert_same_outcome
from tests.support.runs import IMAGES, LABELS

RADII = [2 / 255, 12 / 255, 6 / 255, 20 / 255]


def test_several_radii_give_one_monotone_curve_for_less_than_separate_runs():
    model = Linear(64)
    result = attack(model, IMAGES, LABELS, eps=RADII, max_queries=300)
    assert result.total_queries == model.rows
    assert list(result.by_radius) == sorted(RADII)
    alone = {eps: attack(model, IMAGES, LABELS, eps=eps, max_queries=300) for eps in RADII}
    assert result.total_queries < 0.6 * sum(run.total_queries for run in alone.values())
    assert_same_outcome(result, alone[20 / 255])

    broken = np.array([at.success for at in result.by_radius.values()])
    assert (broken[:-1] <= broken[1:]).all()
    assert len(set(broken.sum(axis=1))) == 4
    for eps, at in result.by_radius.items():
        assert abs(at.success.sum() - alone[eps].success.sum()) <= 2
        assert np.abs(at.adversarial.astype(int) - IMAGES).max() == round(eps * 255)
        fooled = (model.predict(at.adversarial) != LABELS) & at.clean_correct
        np.testing.assert_array_equal(fooled, at.success)


@pytest.mark.parametrize("share", [0.3, 0.6, 0.9])
def test_several_radii_resume(tmp_path, share):
    whole, model = attack(Linear(64), IMAGES, eps=RADII, max_queries=120), Linear(64)

    def failing(batch):
        assert model.rows < share * whole.total_queries
        return model(batch)

    with pytest.raises(AssertionError):
        attack(failing, IMAGES, eps=RADII, max_queries=120, run_dir=tmp_path)
    attack(model, IMAGES, eps=RADII, max_queries=120, run_dir=tmp_path)
    for eps, at in load_run(tmp_path).by_radius.items():
        assert_same_outcome(at, whole.by_radius[eps])


def test_the_command_prints_the_curve():
    common = "run", demo.MODEL, demo.IMAGES, "--eps", "4/255,16/255", "--max-queries", 20
    summary = json.loads(nattack(*common, "--json").out)
    small, large = summary["curve"]
    assert (small["eps"], large["robust_accuracy"]) == (4 / 255, summary["robust_accuracy"])
    assert f"{small['broken']} broken, robust accuracy" in nattack(*common).out


@pytest.mark.parametrize(
    ("eps", "message"),
    [([], "0 radii"), ([0.1, 8], "give 8/255"), ([0.032, 0.033], "the same uint8")],
)
def test_bad_radii_are_refused(eps, message):
    with pytest.raises(InputError, match=message):
        attack(Linear(64), IMAGES, eps=eps)
