"""NAttack-R: a regressor learned from one run starts the next."""

import subprocess
import sys

import numpy as np
import pytest

from nattack_core import InputError, attack, demo, load_run, verify_run
from nattack_core.training import learn_init
from tests.support.command import nattack
from tests.support.models import Linear, assert_same_outcome, pictures

pytest.importorskip("torch")


def contrast_model(batch):
    """Broken by taking contrast away, a direction that differs for each image."""
    spread = np.abs(batch - 0.5).mean(axis=tuple(range(1, batch.ndim)))
    return np.column_stack([spread, np.full(len(batch), 0.19)])


def blotches(count, *item, seed):
    return np.where(pictures(count, *item, seed=seed) > 0.5, 0.7, 0.3).astype(np.float32)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("init")
    attack(contrast_model, blotches(120, 3, 9, 8, seed=0), eps=0.016, run_dir=folder / "run")
    assert nattack("learn-init", folder / "run", "--out", folder / "init.onnx").status == 0
    return folder


@pytest.mark.parametrize("strategy", ["nattack-paper", "nattack", "auto", "waves", "averaging"])
def test_it_saves_queries_on_images_that_it_has_not_seen(folder, strategy):
    images = blotches(8, 3, 9, 8, seed=1)
    usual, started = (
        attack(contrast_model, images, strategy=strategy, init=init, max_queries=5000)
        for init in (None, folder / "init.onnx")
    )
    assert started.success.all()
    # `auto` needs only about six queries per image to begin with.
    assert started.queries.sum() < (0.85 if strategy == "auto" else 2 / 3) * usual.queries.sum()


def test_a_saved_run_keeps_its_initialiser(folder, tmp_path):
    images, options = blotches(8, 3, 9, 8, seed=1), {"eps": 0.012, "max_queries": 50}
    result = attack(contrast_model, images, init=folder / "init.onnx", run_dir=tmp_path, **options)
    again = attack(contrast_model, images, init=tmp_path / "init.onnx", batch_size=3, **options)
    assert_same_outcome(result, again)
    assert verify_run(tmp_path, contrast_model).ok
    with pytest.raises(InputError, match="the init differs"):
        attack(contrast_model, images, run_dir=tmp_path, **options)


def test_a_large_image_gets_a_small_seed(tmp_path):
    images, model = pictures(24, 70, 50, 3, dtype=np.uint8), Linear(70 * 50 * 3)
    attack(model, images, eps=0.3, max_queries=60, run_dir=tmp_path / "run")
    taught = learn_init(tmp_path / "run", tmp_path / "init.onnx", epochs=1)
    assert taught == load_run(tmp_path / "run").success.sum()
    assert attack(model, images[:4], eps=0.3, init=tmp_path / "init.onnx").success.all()


def test_it_runs_on_the_gpu(folder, gpu):
    images = blotches(5, 3, 9, 8, seed=1)

    def model(batch):
        return gpu.put(contrast_model(batch.get()))

    assert attack(model, gpu.put(images), init=folder / "init.onnx", max_queries=9).success.all()


def test_attacking_never_imports_pytorch(folder):
    code = (
        "import sys, numpy as np, nattack_core.cli\n"
        "nattack_core.attack(lambda x: x[:, 0, 0], np.zeros((2, 3, 9, 8)), [0, 0], "
        "max_queries=9, init=sys.argv[1])\n"
        "sys.exit('torch' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code, folder / "init.onnx"]).returncode == 0


def test_bad_input_is_refused(folder, tmp_path, monkeypatch):
    init, images = folder / "init.onnx", blotches(5, 3, 9, 8, seed=1)
    with pytest.raises(InputError, match=r"no initialiser for images of shape \(1, 28, 28\)"):
        attack(demo.MODEL, demo.IMAGES, init=init)
    with pytest.raises(InputError, match="no initialiser"):
        attack(demo.MODEL, demo.IMAGES, init=demo.MODEL)
    with pytest.raises(InputError, match="square has no mean"):
        attack(contrast_model, images, strategy="square", init=init)
    with pytest.raises(InputError, match="name a new file"):
        learn_init(folder / "run", init)
    attack(contrast_model, images, run_dir=tmp_path / "few")
    with pytest.raises(InputError, match="has 5 examples"):
        learn_init(tmp_path / "few", tmp_path / "new.onnx")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(InputError, match="train extra"):
        learn_init(folder / "run", tmp_path / "new.onnx")
