"""Algorithm 1's own work for one step, written plainly: in PyTorch, and unfused in NumPy or CuPy."""

import numpy as np

from nattack_core.kernels.separable import bilinear_weights

SAMPLES, SIGMA, RATE, SEED_SIDE = 300, 0.1, 0.008, 32


def in_torch(image, eps, model, device, compiled=False):
    """A function that takes one step for this CHW image, whose label is 0."""
    import torch

    clean = torch.tensor(image, device=device)
    centre = torch.atanh((2 * clean - 1) * (1 - 1e-5))
    mean = torch.zeros(len(image), *(min(n, SEED_SIDE) for n in image.shape[1:]), device=device)

    def ask(mean):
        noise = torch.randn(SAMPLES, *mean.shape, device=device)
        seeds = mean + SIGMA * noise
        if seeds.shape[1:] != clean.shape:
            seeds = torch.nn.functional.interpolate(seeds, clean.shape[1:], mode="bilinear")
        return noise, clean + ((torch.tanh(centre + seeds) + 1) / 2 - clean).clamp(-eps, eps)

    def tell(mean, noise, scores):
        losses = (scores[:, 0] - scores[:, 1:].amax(1)).clamp(min=0)
        weights = (losses - losses.mean()) / (losses.std() + 1e-7)
        return mean - RATE / (SAMPLES * SIGMA) * torch.tensordot(weights, noise, 1), losses.min()

    ask, tell = (torch.compile(f) if compiled else f for f in (ask, tell))

    def step():
        nonlocal mean
        noise, rows = ask(mean)
        mean, least = tell(mean, noise, model(rows))
        return least.item()

    return step


def unfused(image, eps, model, xp):
    clean, generator = xp.asarray(image), xp.random.default_rng(0)
    centre = xp.arctanh((2 * clean - 1) * np.float32(1 - 1e-5))
    mean = xp.zeros((len(image), *(min(n, SEED_SIDE) for n in image.shape[1:])), np.float32)
    down, across = (xp.asarray(w) for w in map(bilinear_weights, image.shape[1:], mean.shape[1:]))

    def step():
        noise = generator.standard_normal((SAMPLES, *mean.shape), dtype=np.float32)
        seeds = mean + SIGMA * noise
        seeds = seeds if seeds.shape[1:] == clean.shape else down @ seeds @ across.T
        scores = model(clean + ((xp.tanh(centre + seeds) + 1) / 2 - clean).clip(-eps, eps))
        losses = xp.maximum(scores[:, 0] - scores[:, 1:].max(axis=1), 0)
        weights = (losses - losses.mean()) / (losses.std() + 1e-7)
        mean[...] -= RATE / (SAMPLES * SIGMA) * xp.tensordot(weights, noise, 1)
        return float(losses.min())

    return step
