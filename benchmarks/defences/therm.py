"""Therm (Buckman et al., 2018): each value enters as a 16-level thermometer code."""

import torch
from torch import nn

from benchmarks.defences.base import Defence, through
from benchmarks.defences.network import Network
from benchmarks.defences.training import fit_plainly

LEVELS = 16


def code(x):
    """A step at each level. BPDA sees a ramp."""
    above = (x[:, :, None] * LEVELS - torch.arange(LEVELS)[:, None, None]).flatten(1, 2)
    steps = (above >= 0).float()
    return through((above + 0.5).clamp(0, 1), steps) if x.requires_grad else steps


class Thermometer(nn.Module):
    def __init__(self):
        super().__init__()
        self.network = Network(3 * LEVELS)

    def forward(self, x):
        return self.network(code(x))


DEFENCE = Defence("Therm", Thermometer, lambda: fit_plainly(Thermometer(), epochs=8))
