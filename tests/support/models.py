"""Random images, and a small callable whose answers are known."""

import numpy as np

from benchmarks.graphs import as_floats, weights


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


def softmax(logits):
    shifted = np.exp(logits - logits.max(axis=1, keepdims=True))
    return shifted / shifted.sum(axis=1, keepdims=True)


def assert_same_outcome(a, b):
    for field in ("status", "adversarial", "queries", "predicted", "distance", "margin"):
        np.testing.assert_array_equal(getattr(a, field), getattr(b, field), err_msg=field)
