"""A model that changes during a run stops it, and no verdict rests on its later answers."""

import json

import numpy as np
import pytest

from nattack_core import InputError, attack, verify_run
from tests.support.models import Linear, assert_same_outcome
from tests.support.runs import IMAGES, LABELS, OPTIONS

SOUND = Linear(64)
FAULTS = {
    "one answer": lambda batch: np.tile(np.float32([0, 4, 0, 0]), (len(batch), 1)),
    "other weights": Linear(64, seed=9).scores,
    "NaN": lambda batch: np.full((len(batch), 4), np.nan, np.float32),
    "shifted classes": lambda batch: np.roll(SOUND.scores(batch), 1, axis=1),
}


def failing(fault, after):
    sound = Linear(64)
    return lambda batch: sound(batch) if sound.rows < after else fault(batch)


@pytest.mark.parametrize("after", [300, 2500])
@pytest.mark.parametrize("fault", FAULTS)
def test_the_run_stops_keeps_only_sound_verdicts_and_resumes(tmp_path, fault, after):
    with pytest.raises(InputError, match="changed during the run"):
        attack(failing(FAULTS[fault], after), IMAGES, LABELS, run_dir=tmp_path, **OPTIONS)
    quiet = attack(SOUND, IMAGES, LABELS, **OPTIONS)
    events = map(json.loads, (tmp_path / "journal.jsonl").read_text().splitlines())
    kept = [event["records"] for event in events if event["event"] == "found"]
    assert any(records["image"] for records in kept)
    for records in kept:
        assert records["status"] == quiet.status[records["image"]].tolist()

    assert_same_outcome(attack(SOUND, IMAGES, LABELS, run_dir=tmp_path, **OPTIONS), quiet)
    assert verify_run(tmp_path, SOUND).problems == []


@pytest.mark.parametrize("batch_size", [1, None])
def test_the_checks_stay_within_the_documented_bound(batch_size):
    model = Linear(64)
    result = attack(model, IMAGES, LABELS, batch_size=batch_size, **OPTIONS)
    assert result.total_queries == model.rows <= result.queries.sum() + 3 * len(IMAGES) + 200
