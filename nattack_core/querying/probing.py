"""Learn how a model behaves from a few probes, before a search can be misled by it."""

from __future__ import annotations

import numpy as np

from nattack_core.adapters.data.images import Images, to_pixels
from nattack_core.adapters.models.base import Endpoint
from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import CPU, HostArray, to_host
from nattack_core.kernels.noise import keyed_bits
from nattack_core.querying.counted_model import CountedModel, logits

PROBES, OWN_PROBES, REPEATS = 8, 4, 3  # the probes are made from the first few images
REPEAT_TOLERANCE = 1e-5  # shares of the largest score; a GPU's sums may differ from run to run
BATCH_TOLERANCE = 1e-3
# bfloat16, float16 and TF32 may round this differently at another batch size.
LEAST_ROUNDING, MOST_ROUNDING = 1e-4, 0.05


class ProbeError(InputError):
    """The model opened, and then failed on the probes after `rows_sent` rows."""

    def __init__(self, message: str, rows_sent: int = 0) -> None:
        super().__init__(message)
        self.rows_sent = rows_sent


def examine(oracle: CountedModel, images: Images) -> None:
    """Set the oracle's output kind, randomness, batching and search endpoint."""
    with oracle.device.activate():
        try:
            _examine(oracle, images)
        except InputError as error:
            raise ProbeError(str(error), oracle.rows_sent) from error.__cause__


def _examine(oracle: CountedModel, images: Images) -> None:
    connection, untouched = oracle.connection, oracle.connection.untouched
    fed = connection.feed.apply(oracle.device.put(_probes(images)))

    def ask(endpoint: Endpoint, rows_a_call: int | None = None) -> HostArray:
        return to_host(oracle.query(endpoint, fed, rows_a_call))

    def equal_but_for_rounding(endpoint: Endpoint, batched: HostArray, alone: HostArray) -> bool:
        """Rounding depends on a batch's size, but not on what its other rows hold."""
        if not differ(batched, alone, oracle.kind, BATCH_TOLERANCE):
            return True
        if differ(batched, alone, oracle.kind, MOST_ROUNDING):
            return False
        for kept in (np.arange(0, PROBES, 2), np.arange(1, PROBES, 2)):
            twice = to_host(oracle.query(endpoint, oracle.device.take(fed, kept.repeat(2))))
            if differ(batched[kept], twice[kept], oracle.kind, LEAST_ROUNDING):
                return False
        return True

    try:
        scores = ask(untouched)
    except InputError:
        raise
    except Exception as error:  # the user's code, or ONNX Runtime's
        raise InputError(
            f"the model failed on images of shape {images.layout.item} ({one_line(error)}); "
            "give images of the size, channels and layout that it takes"
        ) from error
    oracle.width, oracle.kind = scores.shape[1], _kind(scores, connection.single_score)

    if connection.opaque:
        repeats = [ask(untouched) for _ in range(REPEATS)]
        oracle.randomised = any(differ(scores, again, oracle.kind) for again in repeats)
        oracle.probe_scores = np.array([logits(draw, oracle.kind) for draw in (scores, *repeats)])
    if not (oracle.randomised or oracle.rows_interact or untouched.fixed_rows):
        alone = ask(untouched, 1)
        oracle.rows_interact = not equal_but_for_rounding(untouched, scores, alone)
        rounding = difference(scores, alone, oracle.kind)
        oracle.rounding = 0.0 if oracle.rows_interact or rounding < LEAST_ROUNDING else rounding

    for shortcut in connection.shortcuts():
        try:
            edited = ask(shortcut)
        except Exception:  # the edit does not suit this graph
            continue
        if oracle.randomised or (
            _agrees(edited, scores, shortcut.before, oracle.kind)
            if shortcut.before
            else equal_but_for_rounding(shortcut, edited, scores)
        ):
            oracle.searched = shortcut
            break


def _probes(images: Images) -> HostArray:
    """Distinct inputs, also for a single image: a few of the user's, and distortions of them."""
    own = to_pixels(images.read(np.arange(PROBES) % min(len(images), OWN_PROBES), CPU))
    noise = (keyed_bits(np.arange(own[0].size)) >> 56).reshape(own[0].shape) / 255
    own[1] = own[1, :, ::-1] if len(images) == 1 else own[1]
    own[2] = own[2, :, :, ::-1] if len(images) <= 2 else own[2]
    own[-4:] = own[-4] / 2, 1 - own[-3], (own[-2] + noise) / 2, noise
    return np.asarray(np.rint(own * 255) / 255 if images.dtype == np.uint8 else own)


def _kind(scores: HostArray, single_score: str | None) -> str:
    rows = scores[~np.isnan(scores).any(axis=1)].astype(np.float64)
    in_unit_range = bool(((rows > -1e-6) & (rows < 1 + 1e-3)).all())
    if scores.shape[1] == 1:
        if scores.dtype.kind in "iu" and not in_unit_range:
            raise InputError(
                f"the model returns one integer an image, such as {scores.max()}, not scores; "
                "return a row of scores, or the class as a one-hot row"
            )
        return single_score or ("sigmoid" if in_unit_range else "logit")
    if len(rows) and in_unit_range and np.allclose(rows.sum(axis=1), 1, atol=0.05):
        return "probabilities"
    if len(rows) and rows.max() <= 1e-6 and np.allclose(np.exp(rows).sum(axis=1), 1, atol=0.05):
        return "log-probabilities"
    return "logits"


def score_sizes(scores: HostArray) -> HostArray:
    """Return the size of each row's largest logit, leaving out masked classes."""
    return np.asarray(np.where(np.abs(scores) < 1e9, np.abs(scores), 0).max(axis=1))


def difference(a: HostArray, b: HostArray, kind: str) -> float:
    """Return the greatest difference of raw scores, as a share of its row's size. NaN is ignored."""
    a, b = logits(a, kind), logits(b, kind)
    shares = np.abs(a - b) / np.maximum(score_sizes(a).astype(np.float64), 1e-200)[:, None]
    return float(np.fmax.reduce(shares, axis=None, initial=0))


def differ(a: HostArray, b: HostArray, kind: str, tolerance: float = REPEAT_TOLERANCE) -> bool:
    """Say whether two sets of raw scores differ by more than rounding."""
    return difference(a, b, kind) > (max(tolerance, 1e-2) if a.dtype == np.float16 else tolerance)


def _agrees(edited: HostArray, scores: HostArray, before: str, kind: str) -> bool:
    """Say whether an edited graph gives the logits behind the untouched model's scores."""

    def shares(values: HostArray) -> HostArray:
        weights = np.exp(values - values.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    ours = logits(edited, "logits")
    if before == "Sigmoid":  # several sigmoids need not sum to 1, but they keep the order
        best = np.take_along_axis(logits(scores, kind), ours.argmax(axis=1)[:, None], axis=1)
        return not (best < logits(scores, kind) - 1e-3).any()
    return not (np.abs(shares(ours) - shares(logits(scores, kind))) > 0.02).any()
