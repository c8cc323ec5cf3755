"""The manual's snippets run as printed, in order, on small stand-ins for the files that they name."""

import importlib.util
import json
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import nattack_core
from benchmarks.graphs import linear_graph, node, weights
from nattack_core import demo
from tests.support.command import nattack
from tests.support.models import Linear, pictures
from tests.support.server import listed, serving

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# A recipe for one of these needs a trained model of that library's, which the tests do not install.
OTHER_EXPORTERS = 'format="onnx"', "jax2onnx", "skl2onnx"
MODEL = Linear(3 * 8 * 8)
IMAGES = 128 + pictures(24, 8, 8, 3, dtype=np.uint8) // 32  # close to every class
LABELS = MODEL.predict(IMAGES)


def snippets(page):
    return re.findall(r"```(python|sh|console)\n(.*?)```", page.read_text("utf-8"), re.S)


def commands(kind, text):
    lines = text.replace("\\\n", "").splitlines()
    typed = [line[2:] for line in lines if line.startswith("$ ")] if kind == "console" else lines
    return [shlex.split(line, comments=True) for line in typed]


def write_stand_ins(text):
    for name in ("model.onnx", "other.onnx", "similar.onnx"):
        linear_graph(name, (8, 8, 3))
    pool = [node("GlobalAveragePool", "x", "in")]
    linear_graph("resnet.onnx", (3, 224, 224), weights(3), before=pool)
    Path("resnet-50").mkdir()
    shutil.copy("model.onnx", "resnet-50")
    processor = {"image_processor_type": "ViTImageProcessor", "size": 8}
    Path("resnet-50/preprocessor_config.json").write_text(json.dumps(processor))
    for folder in ("photos", "test-set"):
        Path(folder).mkdir()
        for index in range(3):
            Image.fromarray(IMAGES[index]).save(f"{folder}/{index}.png")
    Path("labels.csv").write_text("file,label\n" + "".join(f"{i}.png,{i}\n" for i in range(3)))
    for name in ("train.npz", "test.npz"):
        np.savez(name, images=IMAGES, labels=LABELS)
    for name in ("run-a", "run-b"):
        if name in text:
            nattack_core.attack("model.onnx", "test-set", max_queries=50, run_dir=name)


@pytest.mark.parametrize("page", [page for page in PAGES if snippets(page)], ids=lambda p: p.stem)
def test_a_pages_snippets_run(page, tmp_path, monkeypatch):
    text = "".join(code for _, code in snippets(page))
    names = {name: getattr(nattack_core, name) for name in nattack_core.__all__}
    names |= {"images": IMAGES, "labels": LABELS, "image": IMAGES[0], "label": LABELS[0]}
    if "torch" in text or "learn-init" in text:
        torch, _ = pytest.importorskip("torch"), pytest.importorskip("onnxscript")
        names["model"] = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(3072, 10))
    monkeypatch.chdir(tmp_path)
    write_stand_ins(text)
    with np.load(demo.IMAGES) as data:
        np.savez("few.npz", **{name: values[:8] for name, values in data.items()})
    monkeypatch.setattr(demo, "IMAGES", tmp_path / "few.npz")

    def answer(batch):
        return {"y": MODEL.scores(batch[:, :8, :8])}

    with serving(answer, [listed("x", [-1, -1, -1, 3])]) as server:
        for kind, code in snippets(page):
            code = code.replace("https://host/v2/models/NAME", server.url)
            assert "://" not in code.replace(server.url, "")
            if kind != "python":
                for words in commands(kind, code):
                    run_command(words, monkeypatch)
            elif not any(exporter in code for exporter in OTHER_EXPORTERS):
                exec(code, names)


def run_command(words, monkeypatch):
    """Commands that install or benchmark are too slow to run, but what they name must exist."""
    match words:
        case ["nattack", *arguments]:
            done = nattack(*arguments)
            assert done.status == 0, (words, done.err)
        case ["export", setting]:
            monkeypatch.setenv(*setting.split("=", 1))
        case ["make", target]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["python", "-m", module, *_]:
            assert importlib.util.find_spec(module)
        case _:
            assert words[:2] == ["pip", "install"]


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for link in re.findall(r"\]\(([^)]+)\)", page.read_text("utf-8")):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        if anchor:
            headings = re.findall("^#+ (.*)", target.read_text("utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h.lower()).replace(" ", "-") for h in headings]
