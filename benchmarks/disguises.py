"""Ways for a model to hide its scores. Each takes logits, and none changes a clear decision."""

import numpy as np
from scipy.special import softmax


def with_lead(logits, bend):
    """The top class's lead over the next is replaced by `bend` of it."""
    rival, top = np.sort(logits)[:, -2:].T
    bent = logits.copy()
    bent[np.arange(len(bent)), bent.argmax(axis=1)] = rival + bend(top - rival)
    return bent


def sawtooth(logits, period=6):
    """The lead falls where it really rises (Chen et al., 2022)."""
    return with_lead(logits, lambda lead: (lead // period + 1) * period - lead % period)


def wavy(logits, period=4):
    """The lead is continuous, but has a false minimum in each period."""
    return with_lead(logits, lambda lead: lead + 0.7 * period * np.sin(np.pi * lead / period) ** 2)


def top_few(logits, count=3, decimals=2):
    shares = softmax(logits, axis=1)
    listed = np.where(shares >= np.sort(shares)[:, [-count]], shares.round(decimals), 0)
    return listed + 1e-4 * one_hot(logits)


def cold(logits):
    """Probabilities at so low a temperature that most are 0 or 1 in float32."""
    return softmax(40 * logits.astype(np.float32), axis=1)


def one_hot(logits):
    return np.eye(logits.shape[1], dtype=np.float32)[logits.argmax(axis=1)]


def scrambled(logits):
    """The winner is right, and the rest is a hash of the logits."""
    return np.sin(1e4 * logits) + 3 * one_hot(logits)


def with_noise(size, disguise=lambda logits: logits):
    generator = np.random.default_rng(0)
    return lambda logits: disguise(logits) + size * generator.standard_normal(logits.shape)


DISGUISES = {
    "plain scores": lambda logits: logits,
    "the class alone": lambda logits: logits.argmax(axis=1),
    "a sawtooth on the top score": sawtooth,
    "waves on the top score": wavy,
    "the top three, to two decimals": top_few,
    "a temperature of 1/40": cold,
    "scrambled scores": scrambled,
    "noise of 0.0001": with_noise(1e-4),
    "noise of 0.1": with_noise(0.1),
    "one-hot rows with noise of 0.001": with_noise(1e-3, one_hot),
}
