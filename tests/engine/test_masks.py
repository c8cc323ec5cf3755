"""A mask confines every search."""

import numpy as np
import pytest
from PIL import Image

from benchmarks.graphs import linear_graph, weights
from nattack_core import InputError, attack, load_run, strategies, verify_run
from tests.support.command import nattack
from tests.support.models import Linear, assert_same_outcome, pictures

ITEM = (3, 12, 12)
MODEL, IMAGES = Linear(432), pictures(8, *ITEM, dtype=np.uint8)
RING = np.zeros((12, 12), bool)
RING[2:9, 4:11], RING[4:7, 6:9] = True, False
EACH = np.random.default_rng(0).random((8, 12, 12)) < np.linspace(0.05, 0.5, 8)[:, None, None]
EACH[:4, :6] = False


@pytest.fixture
def model(tmp_path):
    return linear_graph(tmp_path / "model.onnx", ITEM)


def changed(result, images=IMAGES):
    return (result.adversarial != images).any(axis=1)


@pytest.mark.parametrize(("norm", "eps", "mask"), [("linf", 1, RING), ("l2", 3, EACH)])
@pytest.mark.parametrize("strategy", strategies.names())
def test_no_pixel_outside_the_mask_changes(model, strategy, norm, eps, mask):
    options = {"norm": norm, "eps": eps, "max_queries": 620}
    result = attack(model, IMAGES, strategy=strategy, mask=mask, **options)
    assert not (changed(result) & ~mask).any()
    assert np.array_equal(result.success, MODEL.predict(result.adversarial) != result.labels)
    assert result.success.any() or strategy == "nattack-paper"


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_no_query_is_spent_outside_the_mask(dtype):
    image, shown = pictures(1, *ITEM, dtype=dtype), []

    def watching(batch):
        shown.append(batch)
        return MODEL.scores(batch)

    result = attack(watching, image, MODEL.predict(image), mask=RING, eps=0.01, max_queries=200)
    strays = (np.concatenate(shown) != image.astype(np.float32))[..., ~RING].any(axis=(1, 2))
    assert strays[-150:].sum() <= 1  # a probe is asked again before the verdict is kept
    assert not (changed(result, image) & ~RING).any()


def test_gradients_reach_exactly_what_the_mask_allows(model):
    images, eps = pictures(40, *ITEM), 0.06
    scores, matrix = MODEL.scores(images), weights(432).reshape(*ITEM, 4)
    labels = scores.argmax(axis=1)
    slopes = matrix - matrix[..., labels].transpose(3, 0, 1, 2)[..., None]
    room = np.where(slopes > 0, 1 - images[..., None], images[..., None]).clip(max=eps)
    gains = (abs(slopes) * room)[:, :, RING].sum(axis=(1, 2))
    breakable = (scores + gains > scores.max(axis=1, keepdims=True)).any(axis=1)
    assert 0 < breakable.sum() < 40
    for options in ({"strategy": "gradient"}, {"max_queries": 3}):
        assert np.array_equal(
            attack(model, images, eps=eps, mask=RING, **options).success, breakable
        )


def test_a_whole_radius_needs_a_mask(model):
    with pytest.raises(InputError, match="allows any image"):
        attack(model, IMAGES, eps=1)


def test_results_do_not_depend_on_the_batch_size_or_the_workers():
    options = {"mask": EACH, "eps": 0.2, "max_queries": 150}
    whole = attack(MODEL, IMAGES, **options)
    assert_same_outcome(attack(MODEL, IMAGES, batch_size=3, **options), whole)
    distributed = pytest.importorskip("distributed")
    with distributed.Client(n_workers=2, processes=False, dashboard_address=None) as client:
        assert_same_outcome(attack(MODEL, IMAGES, client=client, **options), whole)


def test_a_saved_run_keeps_its_mask_and_verify_checks_it(tmp_path, model):
    np.save(images := tmp_path / "images.npy", IMAGES)
    Image.fromarray(RING).save(mask := tmp_path / "mask.png")
    command = "run", model, images, "--eps", 1, "--out", (run := tmp_path / "run"), "--mask"
    assert "inside a mask of at most 40 pixels" in nattack(*command, mask).out
    assert not (changed(load_run(run)) & ~RING).any()
    assert verify_run(run).problems == []

    np.save(other := tmp_path / "other.npy", ~RING)
    assert "the mask differs" in nattack(*command, other).err
    example = np.array(Image.open(path := run / "examples" / "000000.png"))
    example[0, 0, 0] ^= 1
    Image.fromarray(example).save(path)
    assert "examples/000000.png changes pixels outside the mask" in verify_run(run).problems
