"""How far a row is from fooling the model. Twin: margin.cu."""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.device import Array, HostArray, device_of, on_host
from nattack_core.kernels.launch import launch


def margins(scores: HostArray, classes: HostArray, targeted: bool, reject: int | None) -> HostArray:
    """Lead of the classes that defeat the attack over those that it wants; negative means fooled.

    scores: (rows, K), with no infinities. classes: (rows,).
    Untargeted, `classes` holds labels, and any class but the label and `reject` is wanted.
    Targeted, it holds the one class that is wanted. A NaN among a row's scores gives NaN.
    """
    others = scores.copy()
    own = np.arange(len(scores)), classes
    named = scores[own]
    others[own] = -np.inf
    if targeted:
        return np.asarray(others.max(axis=1) - named)
    if reject is not None:
        named = np.maximum(named, scores[:, reject])
        others[:, reject] = -np.inf
    return np.asarray(named - others.max(axis=1))


def margins_and_losses(
    scores: Array, classes: HostArray, targeted: bool, reject: int | None
) -> Array:
    """Return (2, rows) for float32 scores on either device: `margins`, and the loss to minimise.

    The loss is the margin, or for a target its cross-entropy, which has no kinks where rivals change.
    """
    if not on_host(scores):
        out = device_of(scores).xp.empty((2, len(scores)), np.float32)
        numbers = map(np.int32, (targeted, -1 if reject is None else reject, scores.shape[1]))
        arguments = out, scores, classes.astype(np.int32), *numbers, np.int64(len(scores))
        launch("margin", "margins_and_losses", len(scores), *arguments)
        return out
    leads = losses = margins(scores, classes, targeted, reject)
    if targeted:
        shifted = scores - scores.max(axis=1, keepdims=True)
        losses = np.log(np.exp(shifted).sum(axis=1)) - shifted[np.arange(len(scores)), classes]
    return np.array([leads, losses])
