"""The gradient search, on graphs whose smallest perturbations are known."""

import numpy as np
import onnx
import pytest
from scipy.optimize import linprog

from benchmarks.data import data_set, model_path
from benchmarks.graphs import as_floats, linear_graph, node, plain_session, weights
from nattack_core import InputError, attack
from nattack_core.kernels.device import to_host
from nattack_core.strategies.gradient import Gradient
from tests.support import simulated_gpu
from tests.support.models import assert_same_outcome

ITEM, SIZE = (3, 8, 8), 192
MATRIX = weights(SIZE, 10)


def grey(count, dtype=np.float32):
    """No perturbation in these tests takes such an image out of [0, 1]."""
    levels = np.random.default_rng(1).integers(90, 166, (count, *ITEM)).astype(np.uint8)
    return levels if dtype == np.uint8 else as_floats(levels)


def logits(images):
    return as_floats(images).reshape(len(images), -1) @ MATRIX


def smallest_radii(images, norm):
    scores = logits(images)
    slopes = MATRIX.T[scores.argmax(axis=1), None] - MATRIX.T
    lengths = np.linalg.norm(slopes, {"linf": 1, "l2": 2}[norm], axis=2)
    gaps = scores.max(axis=1, keepdims=True) - scores
    return (np.where(lengths > 0, gaps, np.inf) / lengths.clip(1e-9)).min(axis=1)


def smallest_radius_to_beat(image, winner, losers):
    """Solve for the L∞ radius at which one class leads all of `losers`, as a linear program."""
    slopes, scores = MATRIX.T[losers] - MATRIX.T[winner], logits(image[None])[0]
    # The unknowns are a move within ±1 and the inverse of the radius.
    bounds = [(-1, 1)] * SIZE + [(0, 1e6)]
    rows = np.column_stack([slopes, scores[losers] - scores[winner]])
    return 1 / linprog(-np.eye(SIZE + 1)[-1], rows, np.zeros(len(rows)), bounds=bounds).x[-1]


def search(path, images, labels=None, **options):
    return attack(path, images, labels, **{"strategy": "gradient", "device": "cpu"} | options)


def assert_breaks_what_is_within(result, radii, eps, slack):
    assert 0 < (radii < eps * (1 - slack)).sum() <= (radii < eps).sum() < len(radii)
    assert result.success[radii < eps * (1 - slack)].all()
    assert (result.status[radii > eps] == "not_broken").all()


@pytest.fixture
def path(tmp_path):
    return linear_graph(tmp_path / "m.onnx", ITEM, MATRIX)


@pytest.mark.parametrize(("norm", "eps"), [("linf", 2 / 255), ("l2", 0.12)])
@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_it_breaks_every_image_of_a_linear_model_that_can_be_broken(path, norm, eps, dtype):
    images = grey(200, dtype)
    result = search(path, images, eps=eps, norm=norm, max_queries=2)
    slack = 0.012 if (norm, dtype) == ("l2", np.uint8) else 1e-3  # rounding turns the move
    assert_breaks_what_is_within(result, smallest_radii(images, norm), eps, slack)


def test_an_image_that_is_far_from_breaking_costs_few_steps_and_no_queries(path):
    images = grey(20)
    result = search(path, images, eps=smallest_radii(images, "linf").min() / 3)
    assert not result.success.any()
    assert 18 <= result.gradient_steps.min() <= result.gradient_steps.max() <= 80
    assert result.queries.max() <= 1


def test_a_target_must_beat_every_other_class(path):
    images = grey(30)
    targets = logits(images).argmin(axis=1)
    radii = np.array(
        [
            smallest_radius_to_beat(image, target, np.arange(10) != target)
            for image, target in zip(images, targets, strict=True)
        ]
    )
    eps = float(np.quantile(radii, 0.6))
    assert_breaks_what_is_within(search(path, images, eps=eps, targets=targets), radii, eps, 0.02)


def test_an_example_must_also_beat_the_rejecting_class(path):
    images = grey(200)
    order = np.argsort(-logits(images), axis=1)
    reject = int(np.bincount(order[:, 1]).argmax())
    images, labels = (values[order[:, 1] == reject][:15] for values in (images, order[:, 0]))
    radii = np.array(
        [
            min(smallest_radius_to_beat(x, c, [y, reject]) for c in {*range(10)} - {y, reject})
            for x, y in zip(images, labels, strict=True)
        ]
    )
    eps = float(np.quantile(radii, 0.6))
    result = search(path, images, labels, eps=eps, reject_class=reject)
    assert_breaks_what_is_within(result, radii, eps, 0.02)


def test_any_tag_may_be_flipped(path):
    images = grey(40)
    radii = (abs(logits(images)) / abs(MATRIX).sum(axis=0)).min(axis=1)
    eps = float(np.quantile(radii, 0.6))
    assert_breaks_what_is_within(search(path, images, eps=eps, returns="tags"), radii, eps, 1e-3)


def test_a_random_start_leaves_a_plateau(tmp_path):
    """The model sees only how far each value exceeds 0.52, so its gradient at grey is zero."""
    before = [node("Sub", "x level", "excess"), node("Relu", "excess", "in")]
    constants = {"level": np.float32(0.52), "bias": np.float32([8] + [0] * 9)}
    after = [node("Add", "z bias", "y")]
    path = linear_graph(
        tmp_path / "m.onnx", ITEM, MATRIX, before=before, after=after, constants=constants
    )
    assert search(path, np.full((3, *ITEM), 0.5, np.float32), [0] * 3, eps=0.2).success.all()


def test_gradients_that_are_all_zero_prove_nothing(tmp_path):
    before = [node("Greater", "x half", "on"), node("Cast", "on", "in", to=onnx.TensorProto.FLOAT)]
    constants = {"half": np.float32(0.5)}
    path = linear_graph(tmp_path / "m.onnx", ITEM, MATRIX, before=before, constants=constants)
    assert (search(path, grey(4), eps=1e-4).status == "inconclusive").all()


def test_an_example_fools_most_draws_of_a_randomised_model(tmp_path):
    before = [node("RandomNormalLike", "x", "noise", scale=0.03), node("Add", "x noise", "in")]
    path = linear_graph(tmp_path / "m.onnx", ITEM, MATRIX, before=before)
    images = grey(60)
    images = images[np.argsort(smallest_radii(images, "linf"))[-6:]]
    result = search(path, images, eps=float(smallest_radii(images, "linf").max()) + 0.01)
    assert result.success.all()
    run = plain_session(path)
    for example, label in zip(result.adversarial, result.labels, strict=True):
        assert (run(example[None].repeat(2000, axis=0)).argmax(axis=1) != label).mean() > 0.5


@pytest.mark.parametrize(("norm", "eps"), [("linf", 2 / 255), ("l2", 0.12)])
def test_the_batch_size_and_later_images_change_nothing(tmp_path, norm, eps):
    path = linear_graph(tmp_path / "m.onnx", ITEM, MATRIX, batch=1)
    images, options = grey(12, np.uint8), {"eps": eps, "norm": norm}
    whole = search(path, images, **options)
    assert_same_outcome(whole, search(path, images, batch_size=1, **options))
    first = search(path, images[:5], **options)
    np.testing.assert_array_equal(first.gradient_steps, whole.gradient_steps[:5])
    np.testing.assert_array_equal(first.adversarial, whole.adversarial[:5])


@pytest.mark.parametrize(("norm", "eps"), [("linf", 2 / 255), ("l2", 0.12)])
def test_the_gpu_breaks_what_the_cpu_does(gpu, monkeypatch, path, norm, eps):
    monkeypatch.setattr(simulated_gpu.RawModule, "threads", 2)
    images = grey(16, np.uint8)
    result = search(path, images, eps=eps, norm=norm, device="cuda")
    assert result.device == "cuda:0"
    assert_breaks_what_is_within(result, smallest_radii(images, norm), eps, 0.02)
    predicted = logits(to_host(result.adversarial)).argmax(axis=1)
    np.testing.assert_array_equal(predicted != result.labels, result.success)


def test_effort_lengthens_the_search_and_must_be_positive(path):
    once, twice = (search(path, grey(2), eps=1e-5, strategy=Gradient(effort=n)) for n in (1, 2))
    np.testing.assert_array_equal(twice.gradient_steps, 2 * once.gradient_steps)
    with pytest.raises(InputError, match="effort"):
        Gradient(effort=0)


def test_it_leaves_the_survivors_that_apgd_leaves_on_a_real_network(shared):
    images, labels = (values[:22] for values in data_set("cifar10"))
    result = search(model_path("cifar10_adv2_resnet4b"), images, labels, eps=4 / 255)
    survivors = np.flatnonzero(result.status == "not_broken")
    assert survivors.tolist() == [0, 1, 4, 5, 11, 13, 14, 15, 17, 19, 21]
