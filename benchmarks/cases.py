"""Models and images to measure query efficiency on."""

import dataclasses
import json

import numpy as np

from benchmarks.data import DATA, data_set, model_path
from benchmarks.graphs import as_floats
from nattack_core import OnnxModel, attack, demo
from nattack_core.adapters.data.images import open_images
from nattack_core.adapters.data.pictures import Framing


@dataclasses.dataclass(frozen=True)
class Case:
    model: OnnxModel
    images: np.ndarray  # NHWC uint8, all classified correctly
    labels: np.ndarray
    eps: float
    budget: int
    norm: str = "linf"
    targets: np.ndarray | None = None

    def floats(self):
        return as_floats(self.images)

    def rows(self, chosen):
        targets = None if self.targets is None else self.targets[chosen]
        return dataclasses.replace(
            self, images=self.images[chosen], labels=self.labels[chosen], targets=targets
        )

    def aimed(self, classes=10):
        """Each image aimed at a random other class."""
        shifts = np.random.default_rng(0).integers(1, classes, len(self.labels))
        return dataclasses.replace(self, targets=(self.labels + shifts) % classes)

    def run(self, seed, *, uint8=False, budget=None, **options):
        """Sorted queries to success."""
        result = attack(
            self.model, self.images if uint8 else self.floats(), self.labels, eps=self.eps,
            norm=self.norm, targets=self.targets, max_queries=budget or self.budget, seed=seed,
            progress=False, **options,
        )  # fmt: skip
        return result.queries_to_success


def correct_only(model, images, labels, most, eps, budget):
    clean = attack(
        model, images[: 3 * most], None if labels is None else labels[: 3 * most], max_queries=1
    )
    chosen = np.flatnonzero(clean.clean_correct)[:most]
    return Case(model, images[chosen], clean.labels[chosen], eps, budget)


def reference():
    return json.loads((DATA / "square_reference.json").read_text()) if DATA.is_dir() else {}


def task(name, threads):
    spec = reference()[name]
    images, labels = (values[spec["rows"]] for values in data_set(spec["data"]))
    model = OnnxModel(model_path(spec["model"]), threads=threads)
    return Case(model, images, labels, spec["eps"], spec["budget"], spec["norm"])


def demo_case(threads):
    with np.load(demo.IMAGES) as data:
        images, labels = data["images"].transpose(0, 2, 3, 1), data["labels"]
    return correct_only(OnnxModel(demo.MODEL, threads=threads), images, labels, 100, demo.EPS, 2000)


def wild_cases(threads):
    """By name. Digits come from the MNIST test set; the others have eight images of their own."""
    manifest = json.loads((DATA / "wild/manifest.json").read_text()) if DATA.is_dir() else {}
    for name, facts in manifest.items():
        path, digits = DATA / "wild" / f"{name}.onnx", facts["dataset"] == "mnist"
        settings = facts["mean"], facts["std"], facts["pixel_max"], facts["channels"]
        own = np.load(path.with_suffix(".npz"))
        images, labels = data_set("mnist") if digits else (own["images"], own["labels"])
        eps, budget = (26 / 255, 2000) if digits else (4 / 255, 500)
        yield (
            name,
            correct_only(
                OnnxModel(path, *settings, threads=threads), images, labels, 60, eps, budget
            ),
        )


def photo_case(model, folder, most):
    """Photos at 224×224, under the model's own predictions."""
    photos = open_images(folder, Framing(224, 224))[0]
    return correct_only(
        model, photos.fetch(np.arange(min(most, len(photos)))), None, most, 4 / 255, 300
    )
