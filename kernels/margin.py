"""How far a row is from fooling the model. Twin: margin.cu."""

from __future__ import annotations

import numpy as np

from nattack_core.kernels.device import Array, HostArray, device_of, on_host
from nattack_core.kernels.launch import launch


def margins(scores: Array, classes: HostArray, targeted: bool, reject: int | None) -> Array:
    """Lead of the classes that defeat the attack over those that it wants; negative means fooled.

    scores: (rows, K), float32 on a GPU, with no infinities. classes: (rows,) on the host.
    Untargeted, `classes` holds labels, and any class but the label and `reject` is wanted.
    Targeted, it holds the one class that is wanted. A NaN among a row's scores gives NaN.
    """
    if not on_host(scores):
        out = device_of(scores).xp.empty(len(scores), np.float32)
        numbers = map(np.int32, (targeted, -1 if reject is None else reject, scores.shape[1]))
        arguments = out, scores, classes.astype(np.int32), *numbers, np.int64(len(scores))
        launch("margin", "margins", len(scores), *arguments)
        return out
    others = scores.copy()
    own = np.arange(len(scores)), classes
    named = scores[own]
    others[own] = -np.inf
    if targeted:
        return others.max(axis=1) - named
    if reject is not None:
        named = np.maximum(named, scores[:, reject])
        others[:, reject] = -np.inf
    return named - others.max(axis=1)


def cross_entropy(scores: Array, classes: HostArray) -> Array:
    """Of each row's class. Unlike a targeted margin, it has no kinks where rivals change."""
    device = device_of(scores)
    shifted = scores - scores.max(axis=1, keepdims=True)
    own = shifted[device.xp.arange(len(scores)), device.put(classes)]
    return device.xp.log(device.xp.exp(shifted).sum(axis=1)) - own
