"""How closely a model folder, given with no flags, follows its library's own pipeline on real photos.

Install the `bench` extra, then run `python -m benchmarks.folders`. It downloads the models.
"""

import argparse
import importlib
import itertools
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import timm
import torch
from huggingface_hub import hf_hub_download
from PIL import Image

from benchmarks.data import DATA
from nattack_core import InputError, OnnxModel, attack
from nattack_core.adapters.models.folder_transformers import DEFAULTS, TransformersPipeline
from nattack_core.querying.problem import build_problem
from nattack_core.request import Request

MODELS = "microsoft/resnet-50", "google/vit-base-patch16-224", "timm/resnet18.a1_in1k"
SETTINGS = (
    {},
    {"size": 241, "resample": 1},
    {"size": {"shortest_edge": 241}, "crop_pct": 0.95},
    {"size": {"height": 250, "width": 233}, "resample": 3},
    {"do_center_crop": True, "crop_size": {"height": 201, "width": 180}},
    {"do_center_crop": False, "do_rescale": False, "image_mean": [9, 8, 7], "image_std": [2, 3, 4]},
    {
        "do_resize": False,
        "do_normalize": False,
        "rescale_factor": 1 / 127.5,
        "rescale_offset": True,
    },
    {"do_normalize": True, "image_mean": 0.3, "image_std": 0.2, "do_flip_channel_order": False},
)


def transformers():
    """It would take our folder `kernels` for its own library of that name, which is optional."""
    sys.modules["kernels"], os.environ["USE_HUB_KERNELS"] = None, "NO"
    return importlib.import_module("transformers")


def library(name):
    """Return the network, its preprocessing, its class for a picture, and its configs' names."""
    if name.startswith("timm/"):
        net = timm.create_model(f"hf_hub:{name}", pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(net))
        return net, prepare, lambda photo: int(net(prepare(photo)[None]).argmax()), ["config.json"]
    pipeline = transformers().pipeline("image-classification", name, device="cpu")
    return (
        pipeline.model,
        lambda photo: pipeline.preprocess(photo)["pixel_values"][0],
        lambda photo: int(pipeline.forward(pipeline.preprocess(photo)).logits.argmax()),
        ["config.json", "preprocessor_config.json"],
    )


def reshaped_photos(folder):
    """The shared photos are square, so each is cut to its own shape to test the resize and crop."""
    folder.mkdir(parents=True, exist_ok=True)
    for number, path in enumerate(sorted((DATA / "imagenet").glob("*.png"))):
        photo = Image.open(path).convert("RGB")
        size = [photo.width, photo.height]
        size[number % 2] -= number
        photo.crop((0, 0, *size)).save(folder / path.name)
    return [Image.open(path) for path in sorted(folder.iterdir())]


def levels_of(fed, feed):
    return (fed * feed.std + feed.mean) * 255 / feed.scale


def measure(name, work):
    photos, folder = reshaped_photos(work / "photos"), work / name.replace("/", "--")
    net, prepare, classify, configs = library(name)
    if not (folder / "model.onnx").exists():
        folder.mkdir(exist_ok=True)
        for config in configs:
            shutil.copyfile(hf_hub_download(name, config), folder / config)
        torch.onnx.export(
            net, (torch.zeros(2, 3, 224, 224),), folder / "model.onnx",
            dynamic_shapes=({0: "batch"},), verbose=False,
        )  # fmt: skip
    with torch.no_grad():
        theirs = np.array([classify(photo) for photo in photos])
    model = OnnxModel(folder)
    ours = attack(model, work / "photos", max_queries=1, gradients=False, device="cpu").labels
    images = build_problem(Request(model, work / "photos", device="cpu")).images
    fed = np.stack([prepare(photo).permute(1, 2, 0).numpy() for photo in photos])
    levels = levels_of(fed, model.feed)
    gaps = np.abs(images.fetch(np.arange(len(photos))) - levels)
    print(
        f"{name}: the same class for {(ours == theirs).sum()} of {len(photos)} photos; "
        f"{(gaps > 0.5).mean():.2%} of the values differ, by at most {gaps.max():.0f} of 255",
        flush=True,
    )


def measure_processors():
    """Compare each known processor of transformers, under its defaults and under other settings."""
    photo = Image.open(min((DATA / "imagenet").glob("*.png"))).crop((0, 0, 299, 262))
    worst, compared = 0.0, 0
    for kind, settings in itertools.product(DEFAULTS, SETTINGS):
        ours = TransformersPipeline(
            {"image_processor_type": f"{kind}ImageProcessor", **settings}, None
        )
        try:
            feed, framing = ours.feed(), ours.framing(())
        except InputError:
            continue
        processor = getattr(transformers(), f"{kind}ImageProcessorPil")(**settings)
        theirs = processor(photo, return_tensors="np")["pixel_values"][0].transpose(1, 2, 0)
        pixels = np.asarray(framing.apply(photo))[..., :: -1 if feed.reverse_channels else 1]
        same_size = pixels.shape == theirs.shape
        gap = np.abs(levels_of(theirs, feed) - pixels).max() if same_size else np.inf
        if gap > 0.5:
            print(f"{kind} with {settings} differs by {gap:.0f} of 255")
        worst, compared = max(worst, gap), compared + 1
    print(f"{compared} configs of {len(DEFAULTS)} processors differ by at most {worst:.0f} of 255")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--work", type=Path, default="build/folders", help="keeps the exports")
    arguments = parser.parse_args()
    measure_processors()
    for name in arguments.models:
        measure(name, arguments.work)
