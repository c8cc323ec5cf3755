"""The paper's experiments run from end to end, at a size that takes seconds."""

import pytest

torch = pytest.importorskip("torch")

from benchmarks import defences
from benchmarks.graphs import plain_session
from benchmarks.paper.__main__ import main
from benchmarks.paper.lab import SIZES, Row

pytestmark = pytest.mark.usefixtures("shared")
CIFAR = [name for name in defences.NAMES if defences.named(name).data == "cifar10"]


def test_the_smoke_run_prints_every_table_and_resumes(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("benchmarks.paper.learned.LESSON_SEEDS", (5,))
    arguments = ["--size", "smoke", "--only", "vanilla_cifar,sap,lid", "--out", str(tmp_path)]
    main(arguments)
    first = capsys.readouterr().out
    assert (first.count("\n## "), first.count("| SAP |")) == (8, 4)
    assert len(list(tmp_path.glob("smoke/*.png"))) == 3
    main(["table1", *arguments])
    assert capsys.readouterr().out in first


@pytest.mark.parametrize("name", CIFAR)
def test_an_exported_defence_classifies_and_keeps_its_noise(tmp_path, name):
    row = Row(name, SIZES["smoke"], tmp_path)
    images, labels, run = row.all_images[:100], row.all_labels[:100], plain_session(row.model.path)
    first, second = run(images), run(images)
    assert (first.argmax(axis=1) == labels).mean() > 0.4
    assert (first != second).any() == row.defence.randomised
    if not row.defence.randomised:
        assert first == pytest.approx(row.module(torch.tensor(images)).numpy(), abs=0.05)


@pytest.mark.parametrize("name", ["randomization", "input_trans", "pixel_deflection"])
def test_a_photo_defence_is_random_and_has_a_gradient(monkeypatch, name):
    def stand_in():  # for the pretrained classifier, which is a download
        return torch.nn.Flatten()

    monkeypatch.setattr(f"benchmarks.defences.{name}.Classifier", stand_in)
    module, images = defences.named(name).load(), torch.rand(6, 3, 128, 128, requires_grad=True)
    first = module(images)
    first[:, ::7].sum().backward()
    assert (first != module(images)).any()
    assert images.grad.abs().sum() > 0
