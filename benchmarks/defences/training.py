"""The training loop, and the white-box attack that adversarial training uses."""

import numpy as np
import torch
from torch.nn.functional import cross_entropy, pad

from benchmarks.data import DATA

BATCH = 100


def training_set():
    with np.load(DATA / "cifar10_train.npz") as data:
        return torch.tensor(data["images"]).permute(0, 3, 1, 2), torch.tensor(data["labels"])


def fit(module, loss, epochs, rate=4e-3):
    """Lower `loss(pixels, labels, share of the training done)`, on shifted and flipped images."""
    images, labels = training_set()
    images, steps = pad(images, (3, 3, 3, 3), "reflect"), epochs * len(images) // BATCH
    module.train().to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(module.parameters(), weight_decay=0.05, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.15)
    order = torch.cat([torch.randperm(len(images)) for _ in range(epochs)])
    for step, rows in enumerate(order.view(steps, BATCH)):
        top, left = torch.randint(7, (2,))
        pixels = images[rows, :, top : top + 32, left : left + 32] / 255
        pixels[::2] = pixels[::2].flip(3)
        with torch.autocast("cpu", torch.bfloat16):
            value = loss(
                pixels.contiguous(memory_format=torch.channels_last), labels[rows], step / steps
            )
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        schedule.step()
    return module.eval()


def fit_plainly(module, epochs):
    return fit(module, lambda x, y, _: cross_entropy(module(x), y), epochs)


def pgd(module, clean, labels, eps, steps, size):
    x = (clean + eps * (2 * torch.rand_like(clean) - 1)).clamp(0, 1)
    for _ in range(steps):
        (slope,) = torch.autograd.grad(cross_entropy(module(x.requires_grad_()), labels), x)
        x = (x.detach() + size * slope.sign()).clamp(clean - eps, clean + eps).clamp(0, 1)
    return x


def hardening(module, x, labels, eps, done):
    """Examples to train on: two long steps at first, which is cheaper, then ten of eps / 4."""
    return pgd(module, x, labels, eps, *((2, 0.7 * eps) if done < 0.8 else (10, eps / 4)))


@torch.no_grad()
def narrowed(module, clean, examples, labels):
    """Each example, drawn back towards its clean image until it only just succeeds."""
    near, far = clean.clone(), examples.clone()
    for _ in range(7):
        middle = (near + far) / 2
        fooled = module(middle).argmax(1) != labels
        near[~fooled], far[fooled] = middle[~fooled], middle[fooled]
    return far
