"""A few probes show how a model behaves, before a search can be misled by it."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nattack_core.adapters.data.images import Images, to_pixels
from nattack_core.adapters.models.base import Connection, Endpoint
from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import CPU, HostArray, to_host
from nattack_core.kernels.noise import keyed_bits
from nattack_core.querying.counter import QueryCounter
from nattack_core.querying.outputs import OutputKind

PROBES, OWN_PROBES, REPEATS = 8, 4, 3  # the probes are made from the first few images
BATCH_TOLERANCE = 1e-3
# bfloat16, float16 and TF32 may round this differently at another batch size.
LEAST_ROUNDING, MOST_ROUNDING = 1e-4, 0.05


@dataclass(frozen=True)
class ModelTraits:
    class_count: int
    kind: OutputKind  # of the untouched model's output
    searched: Endpoint  # the untouched model, or a shortcut that was proved equal to it
    randomised: bool
    rows_interact: bool
    rounding: float  # the share of a row's largest logit by which the batch size can move it
    probe_scores: HostArray | None  # (draws, probes, classes), by which an opaque model is known

    @property
    def search_reads(self) -> str:
        before = self.searched.before
        return f"the scores before {before}" if before else "the model's outputs"


def probe(connection: Connection, counter: QueryCounter, images: Images) -> ModelTraits:
    untouched, device = connection.untouched, counter.device
    randomised, rows_interact = connection.randomised, connection.rows_interact
    fed = connection.feed.apply(device.put(_probes(images)))

    def ask(endpoint: Endpoint, alone: bool = False) -> HostArray:
        return to_host(counter.query(endpoint, fed, alone or rows_interact))

    def equal_but_for_rounding(endpoint: Endpoint, batched: HostArray, alone: HostArray) -> bool:
        """Rounding depends on a batch's size, but not on what its other rows hold."""
        if not kind.differ(batched, alone, BATCH_TOLERANCE):
            return True
        if kind.differ(batched, alone, MOST_ROUNDING):
            return False
        for kept in (np.arange(0, PROBES, 2), np.arange(1, PROBES, 2)):
            twice = counter.query(endpoint, device.take(fed, kept.repeat(2)), rows_interact)
            if kind.differ(batched[kept], to_host(twice)[kept], LEAST_ROUNDING):
                return False
        return True

    def proved(shortcut: Endpoint) -> bool:
        try:
            edited = ask(shortcut)
        except Exception:  # the edit does not suit this graph
            return False
        if shortcut.before:
            return randomised or _agrees(edited, kind.logits(scores), shortcut.before)
        return randomised or equal_but_for_rounding(shortcut, edited, scores)

    try:
        scores = ask(untouched)
    except InputError:
        raise
    except Exception as error:  # the user's code, or ONNX Runtime's
        raise InputError(
            f"the model failed on images of shape {images.layout.item} ({one_line(error)}); "
            "give images of the size, channels and layout that it takes"
        ) from error
    kind, rounding, draws = OutputKind.of(scores, connection.ends_in_sigmoid), 0.0, None
    if connection.opaque:
        repeats = [ask(untouched) for _ in range(REPEATS)]
        randomised = any(kind.differ(scores, again) for again in repeats)
        draws = np.array([kind.logits(draw) for draw in (scores, *repeats)])
    if not (randomised or rows_interact or untouched.fixed_rows):
        alone = ask(untouched, alone=True)
        rows_interact = not equal_but_for_rounding(untouched, scores, alone)
        if not rows_interact and (difference := kind.difference(scores, alone)) >= LEAST_ROUNDING:
            rounding = difference
    searched, classes = next(filter(proved, connection.shortcuts()), untouched), scores.shape[1]
    return ModelTraits(max(2, classes), kind, searched, randomised, rows_interact, rounding, draws)


def _probes(images: Images) -> HostArray:
    """Distinct inputs, also for a single image: a few of the user's, and distortions of them."""
    own = to_pixels(images.read(np.arange(PROBES) % min(len(images), OWN_PROBES), CPU))
    noise = (keyed_bits(np.arange(own[0].size)) >> 56).reshape(own[0].shape) / 255
    own[1] = own[1, :, ::-1] if len(images) == 1 else own[1]
    own[2] = own[2, :, :, ::-1] if len(images) <= 2 else own[2]
    own[-4:] = own[-4] / 2, 1 - own[-3], (own[-2] + noise) / 2, noise
    return np.asarray(np.rint(own * 255) / 255 if images.dtype == np.uint8 else own)


def _agrees(edited: HostArray, logits: HostArray, before: str) -> bool:
    """Say whether an edited graph gives the logits behind the untouched model's scores."""

    def shares(values: HostArray) -> HostArray:
        weights = np.exp(values - values.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    ours = OutputKind.LOGITS.logits(edited)
    if before == "Sigmoid":  # several sigmoids need not sum to 1, but they keep the order
        best = np.take_along_axis(logits, ours.argmax(axis=1)[:, None], axis=1)
        return not (best < logits - 1e-3).any()
    return not (np.abs(shares(ours) - shares(logits)) > 0.02).any()
