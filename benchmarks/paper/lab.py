"""Models, images and attacks for the experiments. Every finished piece is kept, so a run resumes."""

import dataclasses
import functools
import math
import time
import warnings

import numpy as np
import torch

from benchmarks import defences
from benchmarks.data import data_set
from benchmarks.defences.vanilla_imagenet import SIDE
from benchmarks.graphs import as_floats
from benchmarks.paper.bpda import bpda
from nattack_core import OnnxModel, attack
from nattack_core.adapters.data.pictures import Framing
from nattack_core.analysis.transfer import outcomes
from nattack_core.querying.problem import build_problem
from nattack_core.request import Request


@dataclasses.dataclass(frozen=True)
class Size:
    """(images, queries an image) for each kind of row."""

    plain: tuple[int, int]
    randomised: tuple[int, int]
    photos: tuple[int, int]
    proof_images: int
    bpda_steps: int
    regressor: tuple[int, int]  # images to train on, and to test on


SIZES = {
    "smoke": Size((3, 302), (2, 302), (1, 40), 20, 2, (40, 2)),
    "short": Size((30, 6001), (12, 3001), (8, 3001), 500, 60, (2000, 40)),
    "default": Size((100, 15_001), (30, 9001), (16, 6001), 2000, 100, (5000, 100)),
    "deep": Size((20, 180_001), (20, 180_001), (20, 180_001), 500, 60, (2000, 40)),
    "paper": Size((2000, 180_001), (2000, 180_001), (80, 180_001), 2000, 1000, (20_000, 1000)),
}


@functools.cache
def test_set(name):
    """NCHW float images and their labels."""
    images, labels = data_set(name)
    planes = images.transpose(0, 3, 1, 2)
    planes = Framing(SIDE).apply_to_planes(planes) if name == "imagenet" else planes
    return np.ascontiguousarray(as_floats(planes)), labels


class Row:
    """One defence, with the first test images that it classifies correctly."""

    def __init__(self, name, size, out):
        self.name, self.size, self.out, self.defence = name, size, out / name, defences.named(name)
        self.out.mkdir(parents=True, exist_ok=True)
        kind = size.randomised if self.defence.randomised else size.plain
        self.count, self.budget = size.photos if self.defence.data == "imagenet" else kind
        self.all_images, self.all_labels = test_set(self.defence.data)
        pixels = self.all_images[0, 0].size
        self.eps = self.defence.eps * (math.sqrt(pixels) if self.defence.norm == "l2" else 1)

    def kept(self, name, compute):
        """The arrays, by name, that `compute` gives, and the processor seconds that it took."""
        path = self.out / f"{name}.npz"
        if not path.exists():
            self.model  # noqa: B018 (exported before the clock starts)
            start = time.process_time()
            arrays = compute()
            np.savez(self.out / "partial.npz", seconds=time.process_time() - start, **arrays)
            (self.out / "partial.npz").replace(path)
        return dict(np.load(path))

    @functools.cached_property
    def module(self):
        return self.defence.load().requires_grad_(False)

    @functools.cached_property
    def model(self):
        """What the black-box attacks see: an ONNX file's own outputs, or a callable."""
        module, path = self.module, self.out / "model.onnx"
        if not self.defence.exportable:
            return lambda batch: module(torch.tensor(batch)).numpy()
        if not path.exists():
            with warnings.catch_warnings(action="ignore"):
                torch.onnx.export(
                    module, torch.tensor(self.all_images[:2]), self.out / "partial.onnx",
                    input_names=["images"], dynamic_axes={"images": {0: "batch"}}, dynamo=False,
                )  # fmt: skip
            (self.out / "partial.onnx").replace(path)
        return OnnxModel(path, scores="outputs", threads=torch.get_num_threads())

    @functools.cached_property
    def problem(self):
        options = {"reject_class": self.defence.reject_class, "device": "cpu"}
        problem = build_problem(Request(self.model, self.all_images, self.all_labels, **options))
        assert problem.model.traits.randomised == self.defence.randomised, "the noise must be on"
        return problem

    @functools.cached_property
    def chosen(self):
        """Indices. A randomised defence must be right in nine draws of ten."""

        def choose():
            images, labels = self.all_images[: 4 * self.count + 8], self.all_labels
            draws = range(20 if self.defence.randomised else 1)
            right = [
                self.problem.model.judge(images).argmax(1) == labels[: len(images)] for _ in draws
            ]
            return {"chosen": np.flatnonzero(np.mean(right, axis=0) >= 0.9)[: self.count]}

        return self.kept("images", choose)["chosen"]

    def black_box(self, name, strategy, among=slice(None), check=False):
        chosen = self.chosen[among]

        def run():
            result = attack(
                self.model, self.all_images[chosen], self.all_labels[chosen], eps=self.eps,
                norm=self.defence.norm, strategy=strategy, max_queries=self.budget, device="cpu",
                reject_class=self.defence.reject_class, run_dir=self.out / name, progress=False,
                gradients=check, trust_preprocessing=True,
            )  # fmt: skip
            fields = "success", "queries", "adversarial"
            return {
                "lucky": result.margin < 0,
                **{field: getattr(result, field) for field in fields},
            }

        return self.kept(f"{name}-checked" if check else name, run)

    def checked(self):
        """The run of `auto` is resumed, so that gradients try its survivors."""
        self.black_box("auto", "auto")
        return self.black_box("auto", "auto", check=True)

    def white_box(self):
        chosen = self.chosen

        def run():
            found, lucky = self.bpda(chosen, self.size.bpda_steps)
            success = outcomes(self.problem, chosen, found)
            return {"success": success, "lucky": lucky | success, "adversarial": found}

        return self.kept("bpda", run)

    def bpda(self, indices, steps, **options):
        images, labels = self.all_images[indices], self.all_labels[indices]
        return bpda(self.module, self.defence, images, labels, self.eps, steps, **options)
