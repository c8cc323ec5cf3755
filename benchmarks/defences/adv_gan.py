"""Adv-GAN (Wang and Yu, 2019): a classifier trained against a generator of perturbations."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks.defences import vanilla_cifar
from benchmarks.defences.base import Defence
from benchmarks.defences.network import Network, block
from benchmarks.defences.training import fit


def train():
    network = vanilla_cifar.DEFENCE.load()
    generator = nn.Sequential(
        block(3, 32, 4, 2), block(32, 32), nn.Conv2d(32, 12, 3, padding=1), nn.PixelShuffle(2)
    )

    def loss(x, y, _):
        change = DEFENCE.eps * (4 * generator(x).float()).tanh()
        change.register_hook(torch.neg)  # the generator climbs the loss that the classifier lowers
        return cross_entropy(network(torch.cat([x, (x + change).clamp(0, 1)])), y.repeat(2))

    return fit(nn.ModuleList([network, generator]), loss, epochs=5, rate=2e-3)[0]


DEFENCE = Defence("Adv-GAN", Network, train)
