"""The guided denoiser (Liao et al., 2018): a U-Net that restores the classifier's features."""

import torch
from torch import nn
from torch.nn.functional import interpolate, l1_loss

from benchmarks.defences import vanilla_cifar
from benchmarks.defences.base import Defence
from benchmarks.defences.network import block
from benchmarks.defences.training import fit, pgd


class Denoiser(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = block(3, 32, 4, 2)
        self.coarse = nn.Sequential(block(32, 32, 3, 2), block(32, 32))
        self.noise = nn.Sequential(
            block(64, 16), nn.Conv2d(16, 12, 3, padding=1), nn.PixelShuffle(2)
        )

    def forward(self, x):
        fine = self.fine(2 * x - 1)
        coarse = interpolate(self.coarse(fine), scale_factor=2)
        return x - 0.05 * self.noise(torch.cat([fine, coarse], 1))


def build():
    return nn.Sequential(Denoiser(), vanilla_cifar.DEFENCE.load())


def train():
    denoiser, network = module = build()
    network.requires_grad_(False)

    def loss(x, y, _):
        examples = pgd(network, x, y, DEFENCE.eps, 2, 0.7 * DEFENCE.eps)
        examples[::4] = x[::4]
        return l1_loss(network.layers(denoiser(examples))[-2], network.layers(x)[-2])

    fit(denoiser, loss, epochs=4, rate=1e-2)
    return module


DEFENCE = Defence("Guided denoiser", build, train)
