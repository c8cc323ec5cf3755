"""No false success and no false comfort."""

import numpy as np
import pytest

from benchmarks.graphs import linear_graph, node, weights
from nattack_core import InputError, OnnxModel, attack
from nattack_core.querying import majority
from tests.support.models import Linear, pictures

IMAGES = pictures(6, 1, 8, 8)
MODEL = Linear(64)


def is_clean(batch):
    return (batch[:, None] == IMAGES).all(axis=(2, 3, 4)).any(axis=1)[:, None]


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (lambda x: np.tile([1.0, 0.0], (len(x), 1)), "flat"),
        (lambda x: np.zeros((len(x), 3)), "flat"),
        (lambda x: np.full((len(x), 3), np.nan), "NaN"),
        (lambda x: np.where(is_clean(x), MODEL(x), np.nan), "NaN"),
    ],
)
def test_a_search_that_could_not_work_is_inconclusive(model, reason):
    result = attack(model, IMAGES, model(IMAGES).argmax(axis=1), eps=1e-3, max_queries=200)
    assert set(result.status) == {"inconclusive"}
    assert result.robust_accuracy_range == (0, 1)
    assert "0.0% to 100.0%" in str(result)
    assert reason in str(result).partition("6 with")[2]


def test_a_tie_is_neither_broken_nor_standing():
    def tied(batch):  # the rival catches up, and never passes
        moved = (
            np.abs(batch - IMAGES[0]).mean(axis=(1, 2, 3)) + batch[:, 0, 0, 0] - IMAGES[0, 0, 0, 0]
        )
        return np.column_stack([np.ones(len(batch)), np.minimum(1, 20 * moved)])

    result = attack(tied, IMAGES[:1], [0], eps=0.1, max_queries=100)
    assert (result.status[0], result.reason[0]) == ("inconclusive", "tied top scores")


def test_a_hopeless_search_does_not_spend_its_budget():
    result = attack(lambda x: np.tile([1.0, 0.0], (len(x), 1)), IMAGES, [0] * 6)
    assert result.queries.max() < 1200


def test_rows_that_affect_each_other_are_judged_alone():
    def batch_norm(batch):
        return MODEL(batch) + 3 * (MODEL(batch) - MODEL(batch).mean(axis=0))[:, ::-1]

    result = attack(batch_norm, IMAGES, eps=0.03, max_queries=100)
    assert not result.randomised
    np.testing.assert_array_equal(
        MODEL.predict(result.adversarial) != result.labels, result.success
    )


class Noisy(Linear):
    def __init__(self, spread, *, shared=False, within=np.inf):
        super().__init__(64)
        self.rng, self.spread, self.shared, self.within = (
            np.random.default_rng(0),
            spread,
            shared,
            within,
        )

    def __call__(self, batch):
        scores = super().__call__(batch)
        near = np.diff(np.sort(scores)[:, -2:]) < self.within
        return scores + near * self.rng.normal(
            0, self.spread, (1 if self.shared else len(batch), 4)
        )

    def wrong_share(self, images, labels):
        return np.mean([self(images).argmax(axis=1) != labels for _ in range(300)], axis=0)


def confident(count, lead):
    images = pictures(2000, 1, 8, 8)
    return images[np.diff(np.sort(MODEL.scores(images))[:, -2:])[:, 0] > lead][:count]


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("strategy", ["auto", "nattack"])
def test_lucky_draws_break_nothing(shared, strategy):
    model, images = Noisy(1.0, shared=shared), confident(12, 1.5)
    result = attack(
        model, images, MODEL.predict(images), eps=0.002, max_queries=600, strategy=strategy
    )
    assert result.randomised
    assert set(result.status) == {"not_broken"}
    assert result.single_draw_rate > 0.5
    assert (result.queries.max(), result.total_queries) == (600, model.rows)
    assert result.total_queries - result.queries.sum() <= 3 * 12 + 200


@pytest.mark.parametrize("norm", ["linf", "l2"])
def test_examples_for_a_randomised_model_hold_on_fresh_draws(norm):
    model, images = Noisy(1.0), confident(12, 1.5)
    result = attack(model, images, eps=0.15 if norm == "linf" else 1.0, norm=norm, max_queries=3000)
    assert result.success.sum() >= 10
    assert (model.wrong_share(result.adversarial, result.labels)[result.success] > 0.5).all()
    assert (result.predicted != result.labels)[result.success].all()


def test_noise_that_shows_only_near_the_boundary_is_caught():
    images = confident(1, 3)
    lead = float(np.diff(np.sort(MODEL.scores(images))[0, -2:])[0])

    def model(batch, rng=np.random.default_rng(0)):  # noqa: B008
        moved = np.abs(batch - images).max(axis=(1, 2, 3))[:, None]
        return MODEL(batch) + ((moved > 0) & (moved < 0.01)) * rng.normal(
            0, lead / 2, (len(batch), 4)
        )

    result = attack(model, images, eps=0.002, max_queries=500)
    assert (result.randomised, result.status[0], result.queries[0]) == (True, "not_broken", 500)


def test_clean_images_are_judged_by_majority():
    rng = np.random.default_rng(0)
    images = np.float32([0.9, 0.5, 0.1])[:, None, None, None] * np.ones((3, 1, 4, 4), np.float32)

    def model(batch):  # class 1 with a chance equal to the brightness
        return np.column_stack([rng.random(len(batch)), batch.mean(axis=(1, 2, 3))])

    result = attack(model, images, [1, 1, 1], eps=0.001, max_queries=500)
    assert result.status.tolist() == ["not_broken", "inconclusive", "already_wrong"]
    assert "too close to call" in str(result)


def test_a_randomised_file_is_detected(tmp_path):
    noise = [node("RandomNormalLike", "z", "n"), node("Add", "z n", "y")]
    path = linear_graph(tmp_path / "m.onnx", (1, 8, 8), after=noise)
    result = attack(path, confident(6, 2), eps=0.002, max_queries=300)
    assert (result.randomised, result.success.any()) == (True, False)


def narrowly_fooled(chance):
    """Return a model that is wrong with this chance on any moved image, by a margin that says nothing."""
    generator = np.random.default_rng(0)

    def model(batch):
        wrong = ~is_clean(batch)[:, 0] & (generator.random(len(batch)) < chance)
        return np.column_stack([generator.uniform(0.5, 1.5, len(batch)), 2.0 * wrong])

    return model


def test_recounts_of_a_narrow_majority_leave_the_search_most_of_its_queries(monkeypatch):
    draws, confirm = [], majority.confirm

    def counted(*arguments):
        upheld, used = confirm(*arguments)
        draws.append(used.sum())
        return upheld, used

    monkeypatch.setattr(majority, "confirm", counted)
    result = attack(narrowly_fooled(0.58), IMAGES, [0] * 6, max_queries=2500)
    assert 0 < sum(draws) < 0.5 * result.queries.sum()


def test_a_majority_that_no_search_can_widen_is_still_proved():
    assert attack(narrowly_fooled(0.68), IMAGES, [0] * 6, max_queries=3000).success.all()


def test_repeated_attempts_at_a_coin_stay_under_one_percent():
    rng, images = np.random.default_rng(0), 20_000
    ever = np.zeros(images, bool)
    for attempt in range(1, 8):
        upheld, _ = majority.confirm(
            lambda cases: rng.random(len(cases)) < 0.55,
            np.full(images, 400),
            np.full(images, attempt),
        )
        ever |= upheld
    assert 0 < ever.mean() <= 0.01


@pytest.mark.parametrize(
    ("needed", "remedy"),
    [
        (lambda x: x * 255 - np.float32([123.68, 116.779, 103.939]), "scale=255 mean=123.68"),
        (lambda x: (x - 0.5) / 0.5, "mean=0.5 std=0.5"),
        (lambda x: x[..., ::-1], "channels=bgr"),
    ],
)
def test_accuracy_near_chance_names_the_preprocessing_that_restores_it(needed, remedy):
    images = pictures(20, 4, 4, 3)

    def model(batch):  # knows each image, but only when it is preprocessed as needed
        errors = np.abs(batch[:, None] - needed(images)).max(axis=(2, 3, 4))
        return np.column_stack([-errors, np.full(len(batch), -0.01)])

    with pytest.raises(InputError, match=f"near chance.*100% with .*{remedy}"):
        attack(model, images, np.arange(20))


def test_accuracy_near_chance_names_labels_counted_from_one(tmp_path):
    model, images = Linear(64, classes=30), pictures(60, 1, 8, 8)
    images = images[model.predict(images) < 29]
    with pytest.raises(InputError, match="counted from 1"):
        attack(model, images, model.predict(images) + 1)


def test_accuracy_near_chance_without_a_cause_is_still_refused(tmp_path):
    model = OnnxModel(linear_graph(tmp_path / "m.onnx", (1, 8, 8), weights(64, 30)))
    images, labels = pictures(16, 1, 8, 8), np.arange(16)
    with pytest.raises(InputError, match="no usual scale"):
        attack(model, images, labels)
    assert len(attack(model, images[:15], labels[:15], max_queries=2).status) == 15


@pytest.mark.parametrize("strategy", ["auto", "boundary"])
def test_a_budget_that_allows_no_search_says_so(strategy):
    result = attack(Linear(64), pictures(3, 1, 8, 8), max_queries=1, strategy=strategy)
    assert result.status.tolist() == ["inconclusive"] * 3
    assert result.reason.tolist() == ["no queries left for a search"] * 3


def test_rounding_that_depends_on_the_batch_size_keeps_batches_and_gives_no_false_example():
    model, images, sizes = Linear(64), pictures(30, 1, 8, 8), []

    def rounding(batch):
        sizes.append(len(batch))
        return model(batch) * np.float32([1, 1.004, 1, 0.996] if len(batch) > 1 else 1)

    result = attack(rounding, images, eps=0.05, max_queries=200)
    assert np.mean(sizes) > 4
    assert result.success.any()
    for scores in (model.scores(result.adversarial), rounding(result.adversarial)):
        assert (scores.argmax(axis=1) != result.labels)[result.success].all()
