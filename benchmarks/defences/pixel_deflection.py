"""Pixel deflection (Prakash et al., 2018): copy random pixels from nearby, then shrink wavelets."""

import torch
from torch import nn
from torch.nn.functional import pixel_shuffle, pixel_unshuffle

from benchmarks.defences.base import Defence, through
from benchmarks.defences.vanilla_imagenet import SIDE, Classifier

DEFLECTIONS, WINDOW, NOISE = 200, 10, 0.04
HAAR = torch.tensor([[1, 1, 1, 1], [1, -1, 1, -1], [1, 1, -1, -1], [1, -1, -1, 1]]) / 2


def shrink(planes, levels=3):
    """BayesShrink: soften each band of Haar details by the noise's variance over the signal's spread."""
    cells = pixel_unshuffle(planes, 2)
    coarse, details = (HAAR @ cells.flatten(2)).view(cells.shape).split([1, 3], 1)
    signal = (details.square().mean((2, 3), True) - NOISE**2).clamp(min=1e-8).sqrt()
    details = details - details.clamp(-(NOISE**2) / signal, NOISE**2 / signal)
    bands = torch.cat([shrink(coarse, levels - 1) if levels > 1 else coarse, details], 1)
    return pixel_shuffle((HAAR @ bands.flatten(2)).view(cells.shape), 2)


class Deflection(nn.Module):
    def forward(self, x):
        rows, out = torch.arange(len(x))[:, None], x.detach().clone()
        here = torch.randint(SIDE, (2, len(x), DEFLECTIONS))
        near = (here + torch.randint(-WINDOW, WINDOW + 1, here.shape)).clamp(0, SIDE - 1)
        out[rows, :, here[0], here[1]] = out[rows, :, near[0], near[1]]
        return through(x, shrink(out.reshape(-1, 1, SIDE, SIDE)).view(x.shape).clamp(0, 1))


DEFENCE = Defence(
    "Pixel deflection",
    lambda: nn.Sequential(Deflection(), Classifier()),
    data="imagenet",
    eps=0.015,
    randomised=True,
    exportable=False,
)
