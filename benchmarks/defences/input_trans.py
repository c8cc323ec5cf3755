"""Input-Trans (Guo et al., 2018): random crops of a transformed image, averaged.

Each crop follows one of four transformations, drawn at random. Its authors take 30 crops.
"""

import io

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn.functional import interpolate, pixel_shuffle, pixel_unshuffle

from benchmarks.defences.base import Defence, mean_of_draws, through
from benchmarks.defences.training import training_set
from benchmarks.defences.vanilla_imagenet import SIDE, Classifier

CROPS, CROP_SIDE, PATCH = 2, round(0.9 * SIDE), 2


def three_bits(image):
    return (image * 7).round() / 7


def jpeg(image):
    pixels, file = (image * 255).round().byte().permute(1, 2, 0).numpy(), io.BytesIO()
    Image.fromarray(pixels).save(file, "JPEG", quality=75)
    return torch.tensor(np.asarray(Image.open(file))).permute(2, 0, 1) / 255


def total_variation(image, keep=0.5, weight=0.03, steps=6):
    """Fit a random half of the pixels under a total-variation penalty, by subgradient descent."""
    kept, fitted = (torch.rand(image.shape[1:]) < keep).float(), image.clone()
    for step in range(steps):
        down, across = (fitted.diff(dim=axis).sign_().mul_(weight) for axis in (1, 2))
        slope = (fitted - image).mul_(kept)
        slope[:, 1:] += down
        slope[:, :-1] -= down
        slope[:, :, 1:] += across
        slope[:, :, :-1] -= across
        fitted.sub_(slope, alpha=0.5 / (1 + step))
    return fitted


class Transformed(nn.Module):
    def __init__(self):
        super().__init__()
        self.classifier = Classifier()
        self.patches = training_set()[0][:512, :, 8 : 8 + PATCH, 8 : 8 + PATCH].flatten(1) / 255

    def quilt(self, image):
        """Replace each patch with the nearest from clean images."""
        cells = pixel_unshuffle(image, PATCH)
        closeness = torch.addmm(
            -self.patches.square().sum(1) / 2, cells.flatten(1).T, self.patches.T
        )
        return pixel_shuffle(
            self.patches[closeness.numpy().argmax(1)].T.reshape(cells.shape), PATCH
        )

    def crop(self, image):
        change = (three_bits, jpeg, total_variation, self.quilt)[torch.randint(4, ())]
        top, left = torch.randint(SIDE - CROP_SIDE + 1, (2,)).tolist()
        changed = through(image, change(image.detach()))
        return changed[:, top : top + CROP_SIDE, left : left + CROP_SIDE]

    def forward(self, x):
        crops = (torch.stack([self.crop(image) for image in x]) for _ in range(CROPS))
        return mean_of_draws(
            [self.classifier(interpolate(c, SIDE, mode="bilinear")) for c in crops]
        )


DEFENCE = Defence(
    "Input-Trans",
    Transformed,
    data="imagenet",
    eps=0.05,
    norm="l2",
    randomised=True,
    exportable=False,
)
