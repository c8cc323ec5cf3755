"""Models and images to measure query efficiency on."""

import dataclasses
import json

import numpy as np

from benchmarks.data import DATA, data_set, model_path
from benchmarks.graphs import as_floats, plain_session
from nattack_core import OnnxModel, attack, demo
from nattack_core.adapters.data.images import open_images
from nattack_core.adapters.data.pictures import Framing

QUERIES_ALONE = {"gradients": False, "trust_preprocessing": True, "progress": False}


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

    def behind(self, disguise):
        """The model as a callable whose logits pass through `disguise`."""
        session = plain_session(self.model.path, self.model.threads)
        return dataclasses.replace(
            self, model=lambda x: disguise(session(x.transpose(0, 3, 1, 2).copy()))
        )

    def run(self, seed, *, uint8=False, budget=None, **options):
        """Sorted queries to success."""
        result = attack(
            self.model, self.images if uint8 else self.floats(), self.labels, eps=self.eps,
            norm=self.norm, targets=self.targets, max_queries=budget or self.budget, seed=seed,
            **QUERIES_ALONE | options,
        )  # fmt: skip
        return result.queries_to_success


def correct_only(model, images, labels, most, eps, budget):
    labels = None if labels is None else labels[: 3 * most]
    clean = attack(model, images[: 3 * most], labels, max_queries=1, **QUERIES_ALONE)
    chosen = np.flatnonzero(clean.clean_correct)[:most]
    return Case(model, images[chosen], clean.labels[chosen], eps, budget)


def reference(peer="square"):
    return json.loads((DATA / f"{peer}_reference.json").read_text()) if DATA.is_dir() else {}


def task(name, threads, peer="square"):
    spec = reference(peer)[name]
    images, labels = (values[spec["rows"]] for values in data_set(spec["data"]))
    model = OnnxModel(model_path(spec["model"]), threads=threads)
    return Case(model, images, labels, spec["eps"], spec["budget"], spec.get("norm", "linf"))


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
