"""Real models and images, which are not part of the project. NATTACK_DATA names their folder."""

import csv
import os
from pathlib import Path

import numpy as np
from PIL import Image

from nattack_core import OnnxModel, attack

DATA = Path(os.environ.get("NATTACK_DATA", Path(__file__).resolve().parents[2] / "shared" / "data"))


def model_path(name):
    return DATA / "models" / f"{name}.onnx"


def data_set(name):
    """NHWC uint8 images and their labels; the photos are resized to 224."""
    if name != "imagenet":
        with np.load(DATA / f"{name}_test.npz") as data:
            return data["images"], data["labels"]
    with (DATA / "imagenet" / "labels.csv").open() as file:
        rows = list(csv.DictReader(file))
    photos = [Image.open(DATA / "imagenet" / row["filename"]).convert("RGB") for row in rows]
    images = np.stack([photo.resize((224, 224), Image.Resampling.BICUBIC) for photo in photos])
    return images, np.array([int(row["label"]) for row in rows])


def vnncomp_outcomes(verdict, max_queries=None, **options):
    """Whether each row with this verdict was broken."""
    broken = []
    for file in sorted((DATA / "vnncomp").glob("*.npz")):
        rows = dict(np.load(file))
        for name, eps in sorted(set(zip(rows["model"], rows["epsilon"], strict=True))):
            chosen = (
                (rows["model"] == name) & (rows["epsilon"] == eps) & (rows["verdict"] == verdict)
            )
            if chosen.any():
                model = OnnxModel(
                    (file.parent / name).with_suffix(".onnx"), rows["mean"], rows["std"]
                )
                images, labels = rows["image"][chosen], rows["label"][chosen]
                result = attack(
                    model, images, labels, eps=float(eps), max_queries=max_queries, **options
                )
                broken += np.isin(result.status, ("broken", "already_wrong")).tolist()
    return broken
