"""Randomization (Xie et al., 2018): a random enlargement, at a random place on a black canvas."""

import torch
from torch import nn
from torch.nn.functional import grid_sample

from benchmarks.defences.base import Defence
from benchmarks.defences.vanilla_imagenet import SIDE, Classifier

CANVAS = round(SIDE * 331 / 299)


class RandomPlacement(nn.Module):
    """Each row has its own size and place."""

    def forward(self, x):
        size, left, top = torch.rand_like(x[:, :3, :1, :1]).unbind(1)
        size = (SIDE + size * (CANVAS - SIDE)).floor()
        centres = torch.arange(CANVAS) + 0.5
        across, down = (
            2 * (centres - (shift * (CANVAS - size + 1)).floor()) / size - 1
            for shift in (left, top)
        )
        down = down.transpose(1, 2)
        grid = torch.stack([across + 0 * down, down + 0 * across], 3)
        return grid_sample(x, grid, "nearest", align_corners=False)


DEFENCE = Defence(
    "Randomization",
    lambda: nn.Sequential(RandomPlacement(), Classifier()),
    data="imagenet",
    randomised=True,
)
