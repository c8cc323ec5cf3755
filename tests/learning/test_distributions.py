"""learn_distribution, and drawing from what it learned."""

import json

import numpy as np
import pytest

from benchmarks.data import data_set, model_path
from benchmarks.graphs import as_floats, linear_graph, plain_session
from nattack_core import Distribution, InputError, attack, demo, learn_distribution
from tests.support.command import nattack
from tests.support.models import Linear, pictures


def flat(draws):
    return draws.reshape(len(draws), -1)


@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32])
@pytest.mark.parametrize(("norm", "eps"), [("linf", 0.1), ("l2", 1.0)])
@pytest.mark.parametrize("item", [(3, 8, 8), (8, 8, 3)])
def test_draws_are_distinct_in_the_ball_and_as_adversarial_as_reported(dtype, norm, eps, item):
    model, image = Linear(192), pictures(1, *item, dtype=dtype)[0]
    label = model.predict(image[None])[0]
    learned = learn_distribution(model, image, label, eps=eps, norm=norm)
    assert learned.total_queries == model.rows
    draws = learned.sample(600)
    assert learned.total_queries == model.rows
    assert (draws.shape, draws.dtype) == ((600, *item), dtype)
    assert len(np.unique(flat(draws), axis=0)) == 600
    top = 255 if dtype == np.uint8 else 1
    lengths = np.linalg.norm(
        flat(draws.astype(float) - image), np.inf if norm == "linf" else 2, axis=1
    )
    assert (lengths / top <= eps).all()
    assert ((draws >= 0) & (draws <= top)).all()
    assert (learned.reached, learned.share >= 0.95) == (True, True)
    assert (model.predict(draws) != label).mean() == pytest.approx(learned.share, abs=0.04)


def test_it_goes_on_past_the_first_success_until_the_share_asked_for():
    model, images = Linear(192), pictures(6, 3, 8, 8)
    first = attack(model, images, eps=0.06)
    low, high = (learn_distribution(model, images, eps=0.06, share=share) for share in (0.3, 0.99))
    broken = first.success
    assert broken.sum() >= 3
    assert (low.share[broken] >= 0.3).all()
    assert (high.share[broken] >= 0.99).mean() > 0.6
    assert first.queries[broken].sum() < low.queries[broken].sum() < high.queries[broken].sum()


@pytest.mark.parametrize("budget", [10, 300, 901])
def test_a_budget_that_ends_first_gives_the_true_share(budget):
    model, images = Linear(192), pictures(8, 3, 8, 8)
    learned = learn_distribution(model, images, eps=0.03, max_queries=budget)
    assert learned.queries.max() == budget
    assert not learned.reached.all()
    wrong = [model.predict(draw) != model.predict(images) for draw in learned.sample(300)]
    np.testing.assert_allclose(
        np.mean(wrong, axis=0), learned.share, atol=1.6 / (budget // 4) ** 0.5
    )


def test_targets_and_a_randomised_model():
    linear, rng, images = Linear(192), np.random.default_rng(0), pictures(5, 3, 8, 8)
    targets = (linear.predict(images) + 1) % 4

    def model(batch):
        return linear(batch) + rng.normal(0, 0.1, (len(batch), 4))

    learned = learn_distribution(model, images, linear.predict(images), eps=0.2, targets=targets)
    assert learned.reached.all()
    assert np.mean([model(draw).argmax(axis=1) == targets for draw in learned.sample(50)]) > 0.9


def test_a_batch_saves_loads_and_splits(tmp_path):
    images = pictures(5, 8, 8, 3, dtype=np.uint8)
    learned = learn_distribution(Linear(192), images, eps=0.15)
    learned.save(tmp_path / "d.npz")
    loaded = Distribution.load(tmp_path / "d.npz")
    assert (loaded.summary(), repr(loaded)) == (learned.summary(), repr(learned))
    np.testing.assert_array_equal(loaded.sample(3, seed=1), learned.sample(3, seed=1))
    assert loaded.sample(3).shape == (3, *images.shape)
    assert (loaded.sample(3) != loaded.sample(3)).any()
    assert (loaded[2].sample(4).shape, loaded[2].share) == ((4, 8, 8, 3), learned.share[2])
    with pytest.raises(InputError, match="not a distribution"):
        Distribution.load(demo.IMAGES)


def test_more_draws_than_the_ball_holds_are_refused():
    image = np.uint8([[100, 200]])
    learned = learn_distribution(Linear(2), image, eps=1 / 255, max_queries=50)
    with pytest.raises(InputError, match=r"only \d distinct draws of 10"):
        learned.sample(10)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"share": 95}, "share is 95"),
        ({"max_queries": 3}, "max_queries is 3"),
        ({"eps": [0.1]}, "eps is"),
    ],
)
def test_bad_input_is_refused(change, message):
    with pytest.raises(InputError, match=message):
        learn_distribution(Linear(64), pictures(1, 8, 8)[0], **change)


def test_the_commands_learn_and_draw_and_overwrite_nothing(tmp_path):
    path, images = linear_graph(tmp_path / "m.onnx", (1, 8, 8)), pictures(4, 1, 8, 8)
    np.save(tmp_path / "x.npy", images)
    learn = (
        "learn-distribution",
        path,
        tmp_path / "x.npy",
        "--eps",
        0.3,
        "--out",
        tmp_path / "d.npz",
    )
    assert json.loads(nattack(*learn, "--json").out)["reached"] == 4
    assert nattack("sample", tmp_path / "d.npz", "-n", 9, "--out", tmp_path / "s.npy").status == 0
    run = plain_session(path)
    assert (
        np.mean([run(d).argmax(1) != run(images).argmax(1) for d in np.load(tmp_path / "s.npy")])
        > 0.85
    )
    assert nattack(*learn).status == 2


def test_on_the_gpu(gpu):
    model, images = Linear(36), pictures(5, 1, 6, 6)
    matrix = gpu.put(model.weights)
    learned = learn_distribution(lambda x: x.reshape(len(x), -1) @ matrix, gpu.put(images), eps=0.3)
    assert (learned.reached.all(), isinstance(learned.sample(2), gpu.xp.ndarray)) == (True, True)


def test_nine_draws_in_ten_fool_a_resnet(shared):
    images, labels = (values[:4] for values in data_set("cifar10"))
    draws = learn_distribution(model_path("cifar10_resnet20"), images, labels).sample(50)
    run = plain_session(model_path("cifar10_resnet20"))
    assert (
        np.mean([run(as_floats(d).transpose(0, 3, 1, 2).copy()).argmax(1) != labels for d in draws])
        >= 0.9
    )
