"""Adv-train (Madry et al., 2018): training on PGD examples."""

from torch.nn.functional import cross_entropy

from benchmarks.defences import vanilla_cifar
from benchmarks.defences.base import Defence
from benchmarks.defences.network import Network
from benchmarks.defences.training import fit, hardening


def train():
    network = vanilla_cifar.DEFENCE.load()

    def loss(x, y, done):
        return cross_entropy(network(hardening(network, x, y, DEFENCE.eps, done)), y)

    return fit(network, loss, epochs=7)


DEFENCE = Defence("Adv-train", Network, train)
