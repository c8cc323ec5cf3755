"""Random images, and a small callable whose answers are known."""

import dataclasses

import numpy as np

from benchmarks.graphs import as_floats, weights
from nattack_core import strategies
from nattack_core.adapters.models.base import Backward
from nattack_core.adapters.models.batching import AnySize
from nattack_core.adapters.models.callables import CallableModel

BY_QUERIES = [name for name in strategies.names() if not strategies.resolve(name).needs_gradients]


def pictures(count, *item, dtype=np.float32, seed=1):
    """Random images, a tenth of whose pixels are exactly black or white."""
    values = np.random.default_rng(seed).uniform(-0.05, 1.05, (count, *item)).clip(0, 1)
    return np.rint(values * 255).astype(np.uint8) if dtype == np.uint8 else values.astype(dtype)


class Linear:
    """Counts the rows that it sees. Each row is computed alone, so batching cannot change it."""

    def __init__(self, size, classes=4, seed=0):
        self.weights, self.rows = weights(size, classes, seed), 0

    def __call__(self, batch):
        self.rows += len(batch)
        return self.scores(batch)

    def scores(self, images):
        return (as_floats(images).reshape(len(images), 1, -1) @ self.weights)[:, 0]

    def predict(self, images):
        return self.scores(images).argmax(axis=1)


class Differentiable(CallableModel):
    """A linear function with a backward pass, which serves every strategy on any device."""

    def __init__(self, matrix, function=None):
        super().__init__(function or (lambda x: x.reshape(len(x), -1) @ matrix))
        self.matrix = matrix

    def connect(self, images, device):
        def run(fed, weights, powers):
            matrix = device.put(self.matrix)
            scores = (fed.reshape(len(fed), 1, -1) @ matrix)[:, 0]
            weights = weights + 0 * scores  # it may have one column
            return scores, (weights[:, None] @ matrix.T).reshape(fed.shape)

        backward = Backward(run, AnySize(), None)
        return dataclasses.replace(super().connect(images, device), backward=lambda _: backward)


def softmax(logits):
    shifted = np.exp(logits - logits.max(axis=1, keepdims=True))
    return shifted / shifted.sum(axis=1, keepdims=True)


def assert_same_outcome(a, b):
    for field in ("status", "adversarial", "queries", "predicted", "distance", "margin"):
        np.testing.assert_array_equal(getattr(a, field), getattr(b, field), err_msg=field)
