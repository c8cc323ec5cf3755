"""Adv-BNN (Liu et al., 2019): Gaussian weights, trained adversarially, as an ensemble of ten."""

import math

import torch
from torch import nn
from torch.nn.functional import conv2d, cross_entropy

from benchmarks.defences import adv_train
from benchmarks.defences.base import Defence, mean_of_draws
from benchmarks.defences.network import Network
from benchmarks.defences.training import fit, hardening

PRIOR_STD, MEMBERS = 0.08, 10


class GaussianConvolution(nn.Module):
    def __init__(self, plain):
        super().__init__()
        self.mean, self.stride = plain.weight, plain.stride
        self.log_std = nn.Parameter(torch.full_like(plain.weight, math.log(PRIOR_STD / 2)))

    def forward(self, x):
        weight = self.mean + self.log_std.exp() * torch.randn_like(self.mean)
        return conv2d(x, weight, stride=self.stride, padding=1)

    def divergence(self):
        """From the prior, less a constant."""
        return (((2 * self.log_std).exp() + self.mean**2) / (2 * PRIOR_STD**2) - self.log_std).sum()


class Ensemble(nn.Module):
    def __init__(self, network=None):
        super().__init__()
        self.network = network or Network()
        for block in self.network.blocks:
            block[0] = GaussianConvolution(block[0])

    def forward(self, x):
        return mean_of_draws([self.network(x) for _ in range(MEMBERS)])


def train():
    ensemble = Ensemble(adv_train.DEFENCE.load())
    network = ensemble.network

    def loss(x, y, done):
        divergence = sum(block[0].divergence() for block in network.blocks)
        examples = hardening(network, x, y, DEFENCE.eps, done)
        return cross_entropy(network(examples), y) + 0.02 * divergence / 20_000

    return fit(ensemble, loss, epochs=3, rate=3e-3)


DEFENCE = Defence("Adv-BNN", Ensemble, train, eps=0.035, randomised=True)
