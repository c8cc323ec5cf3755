"""Therm-adv (Buckman et al., 2018): Therm, trained on logit-space projected gradient ascent."""

import torch
from torch.nn.functional import cross_entropy

from benchmarks.defences import therm
from benchmarks.defences.base import Defence
from benchmarks.defences.training import fit

STEPS, SIZE, COOLING = 7, 0.01, 1.2


def ascend(network, x, labels):
    """The ball spans about one level, so one logit a value chooses its lower or its upper code."""
    low, high = (
        therm.code((x + side * DEFENCE.eps).clamp(0, 1)).bfloat16().unflatten(1, (3, -1))
        for side in (-1, 1)
    )
    span, logit = high - low, SIZE * torch.randn_like(x[:, :, None])

    def mixed(share):
        return torch.addcmul(low, span, share.bfloat16()).flatten(1, 2)

    for step in range(STEPS):
        soft = mixed((logit.requires_grad_() * COOLING**step / SIZE).sigmoid())
        (slope,) = torch.autograd.grad(cross_entropy(network(soft), labels), logit)
        logit = logit.detach() + SIZE * slope.sign()
    return mixed(logit > 0)


def train():
    module = therm.DEFENCE.load()
    network = module.network
    return fit(module, lambda x, y, _: cross_entropy(network(ascend(network, x, y)), y), epochs=2)


DEFENCE = Defence("Therm-adv", therm.Thermometer, train)
