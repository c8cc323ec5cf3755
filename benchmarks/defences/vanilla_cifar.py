"""The undefended CIFAR-10 network."""

from benchmarks.defences.base import Defence
from benchmarks.defences.network import Network
from benchmarks.defences.training import fit_plainly

DEFENCE = Defence("Vanilla CIFAR", Network, lambda: fit_plainly(Network(), epochs=16))
