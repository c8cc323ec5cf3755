"""SAP (Dhillon et al., 2018): drop activations at random, the weak ones most often."""

import torch
from torch import nn

from benchmarks.defences import vanilla_cifar
from benchmarks.defences.base import Defence


class Pruning(nn.Module):
    def forward(self, x):
        # 2n draws with replacement, each in proportion to an activation's share of the layer.
        kept = 1 - torch.exp(-2 * x.detach() / (x.detach().mean((1, 2, 3), True) + 1e-12))
        return x * (torch.rand_like(x) < kept) / (kept + 1e-12)


def build():
    network = vanilla_cifar.DEFENCE.load()
    for block in network.blocks:
        block.append(Pruning())
    return network


DEFENCE = Defence("SAP", build, randomised=True)
