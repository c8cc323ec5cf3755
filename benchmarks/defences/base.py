"""What the experiments need to know of a defence."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

WEIGHTS = Path(__file__).with_name("weights")


@dataclasses.dataclass(frozen=True)
class Defence:
    """`build` gives a module from NCHW pixels to scores. Its gradient is BPDA's approximation."""

    title: str
    build: Callable[[], torch.nn.Module]
    train: Callable[[], torch.nn.Module] | None = None
    data: str = "cifar10"
    eps: float = 8 / 255  # under L2, for each pixel
    norm: str = "linf"
    randomised: bool = False
    reject_class: int | None = None
    exportable: bool = True

    def save(self, module):
        arrays = {name: value.numpy() for name, value in module.state_dict().items()}
        small = {k: v.astype(np.float16) if v.ndim > 1 else v for k, v in arrays.items()}
        np.savez_compressed(WEIGHTS / f"{self.title.lower().replace(' ', '-')}.npz", **small)

    def load(self):
        module = self.build()
        if self.train:
            with np.load(WEIGHTS / f"{self.title.lower().replace(' ', '-')}.npz") as arrays:
                module.load_state_dict({name: torch.tensor(v) for name, v in arrays.items()})
        return module.eval()


def through(smooth, real):
    """BPDA: the value of `real`, with the gradient of `smooth`."""
    return real.detach() + (smooth - smooth.detach()) if smooth.requires_grad else real


def mean_of_draws(scores):
    """The logarithm of an ensemble's mean probabilities."""
    return torch.stack([draw.log_softmax(1) for draw in scores]).logsumexp(0) - np.log(len(scores))
