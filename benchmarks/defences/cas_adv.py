"""Cas-adv (Na et al., 2018): one-step examples, and iterated ones made for an earlier model."""

import copy

import torch
from torch.nn.functional import cross_entropy

from benchmarks.defences import vanilla_cifar
from benchmarks.defences.base import Defence
from benchmarks.defences.network import Network
from benchmarks.defences.training import BATCH, fit, pgd

WEIGHT, EMBEDDING_PENALTY = 0.3, 1e-3
HALF, QUARTER = BATCH // 2, BATCH // 4


def stage(network, earlier):
    eps = DEFENCE.eps

    def loss(x, y, _):
        examples = pgd(network, x[:HALF], y[:HALF], eps, 1, 2 * eps)
        if earlier:
            examples[:QUARTER] = pgd(earlier, x[:QUARTER], y[:QUARTER], eps, 5, eps / 3)
        clean, attacked = network(torch.cat([x, examples])).float().split([BATCH, HALF])
        apart = (attacked - clean[:HALF]).square().sum(1).mean()
        mixed = cross_entropy(clean, y) + WEIGHT * cross_entropy(attacked, y[:HALF])
        return mixed / (1 + WEIGHT) + EMBEDDING_PENALTY * apart

    return fit(network, loss, epochs=3, rate=2e-3)


def train():
    first = stage(vanilla_cifar.DEFENCE.load(), None)
    return stage(copy.deepcopy(first), first)


DEFENCE = Defence("Cas-adv", Network, train, eps=0.015)
