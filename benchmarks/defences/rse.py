"""RSE (Liu et al., 2018): Gaussian noise before every convolution, averaged over draws."""

import torch
from torch import nn
from torch.nn.functional import cross_entropy

from benchmarks.defences import vanilla_cifar
from benchmarks.defences.base import Defence, mean_of_draws
from benchmarks.defences.training import fit

DRAWS = 3


class SelfEnsemble(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = vanilla_cifar.DEFENCE.load()

    def draw(self, x):
        x = 2 * x - 1
        for block, spread in zip(self.network.blocks, (0.2, 0.1, 0.1, 0.1), strict=True):
            x = block(x + spread * torch.randn_like(x))
        return self.network.head(x)

    def forward(self, x):
        return mean_of_draws([self.draw(x) for _ in range(DRAWS)])


def train():
    module = SelfEnsemble()
    return fit(module, lambda x, y, _: cross_entropy(module.draw(x), y), epochs=5, rate=2e-3)


DEFENCE = Defence("RSE", SelfEnsemble, train, randomised=True)
