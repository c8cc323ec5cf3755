"""A few probes show how a model behaves, before a search can be misled by it."""

from __future__ import annotations

import dataclasses
from dataclasses import dataclass

import numpy as np

from nattack_core.adapters.data.images import Images, to_pixels
from nattack_core.adapters.models.base import Connection, Endpoint
from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import CPU, Array, HostArray, to_host
from nattack_core.kernels.noise import keyed_bits
from nattack_core.querying.counter import QueryCounter
from nattack_core.querying.decisions import DecisionReader, RelatedReader
from nattack_core.querying.outputs import REPEAT_TOLERANCE, Reader, TagReader, difference
from nattack_core.querying.reading import Reading, may_be_tags

PROBES, OWN_PROBES = 8, 4  # the probes are made from the first few images
REPEATS, GRAPH_REPEATS = 3, 8  # of the probes, for a callable and for a graph with random operators
BATCH_TOLERANCE = 1e-3
# bfloat16, float16 and TF32 may round this differently at another batch size.
LEAST_ROUNDING, MOST_ROUNDING = 1e-4, 0.05


@dataclass(frozen=True)
class ModelTraits:
    reader: Reader  # of the untouched model's output
    searched: Endpoint  # the untouched model, or a shortcut that was proved equal to it
    search_reader: Reader
    may_be_tags: bool
    randomised: bool
    noise: float  # the standard deviation of a searched logit between evaluations
    rows_interact: bool
    rounding: float  # the share of a row's largest logit by which the batch size can move it
    probes: Array  # preprocessed, on the device
    answers: HostArray  # (draws, probes, width): the untouched model's outputs for them

    @property
    def search_reads(self) -> str:
        before = self.searched.before
        return f"the scores before {before}" if before else "the model's outputs"


def probe(
    connection: Connection, counter: QueryCounter, images: Images, reading: Reading
) -> ModelTraits:
    prober = _Prober(connection, counter, images, reading)
    untouched, reader, answers = connection.untouched, prober.reader, [prober.answer]
    if connection.may_be_random:
        repeats = REPEATS if connection.opaque else GRAPH_REPEATS
        answers += [prober.ask(untouched) for _ in range(repeats)]
    randomised = any(prober.differ(reader, prober.answer, again) for again in answers[1:])
    rounding = 0.0
    if not (randomised or prober.rows_interact or untouched.fixed_rows):
        alone = prober.ask(untouched, alone=True)
        prober.rows_interact = not prober.only_rounding(untouched, reader, prober.answer, alone)
        if not prober.rows_interact:
            rounding = difference(reader.exact(prober.answer), reader.exact(alone))
    shortcuts = (prober.proved(shortcut, randomised) for shortcut in connection.shortcuts())
    searched, search_reader = next(filter(None, shortcuts), (untouched, reader))
    if reader.open_ended and not search_reader.open_ended:  # the earlier scores show the classes
        known = {"count": search_reader.count, "first": search_reader.first, "open_ended": False}
        reader = dataclasses.replace(reader, **known)  # type: ignore[arg-type]

    draws, noise = answers, 0.0
    if randomised:
        if searched is not untouched:
            draws = [prober.ask(searched) for _ in range(1 + REPEATS)]
        noise = spread(np.array([search_reader.logits(draw) for draw in draws]))
    return ModelTraits(
        reader, searched, search_reader, may_be_tags(prober.answer, reader, connection), randomised,
        noise, prober.rows_interact, rounding * (rounding >= LEAST_ROUNDING), prober.fed,
        np.array(answers),
    )  # fmt: skip


def spread(draws: HostArray) -> float:
    """Return the standard deviation of a logit along the first axis, leaving out masked classes."""
    draws = np.where(np.abs(draws) < 1e9, draws, 0).astype(np.float64)
    return float(np.sqrt(draws.var(axis=0, ddof=1).mean())) if len(draws) > 1 else 0.0


class _Prober:
    def __init__(
        self, connection: Connection, counter: QueryCounter, images: Images, reading: Reading
    ) -> None:
        self._connection, self._counter, self._reading = connection, counter, reading
        self._item, self.rows_interact = images.layout.item, connection.rows_interact
        self.fed = connection.feed.apply(counter.device.put(_probes(images)))
        self.answer = self.ask(connection.untouched)
        self.reader = reading.reader(self.answer, connection, connection.untouched)

    def ask(
        self, endpoint: Endpoint, alone: bool = False, rows: HostArray | None = None
    ) -> HostArray:
        fed = self.fed if rows is None else self._counter.device.take(self.fed, rows)
        try:
            return to_host(self._counter.query(endpoint, fed, alone or self.rows_interact))
        except InputError:
            raise
        except Exception as error:  # the user's code, or ONNX Runtime's
            if alone:
                raise InputError(
                    f"the model failed on a single image ({one_line(error)}); it must take a batch "
                    "of any size, so put it in evaluation mode"
                ) from error
            raise InputError(
                f"the model failed on images of shape {self._item} ({one_line(error)}); "
                "give images of the size, channels and layout that it takes"
            ) from error

    @staticmethod
    def differ(reader: Reader, a: HostArray, b: HostArray, least: float = REPEAT_TOLERANCE) -> bool:
        tolerance = max(least, 1e-2 * (a.dtype == np.float16))
        return difference(reader.exact(a), reader.exact(b)) > tolerance

    def only_rounding(
        self, endpoint: Endpoint, reader: Reader, batched: HostArray, alone: HostArray
    ) -> bool:
        """Rounding depends on a batch's size, but not on what its other rows hold."""
        if not self.differ(reader, batched, alone, BATCH_TOLERANCE):
            return True
        if self.differ(reader, batched, alone, MOST_ROUNDING):
            return False
        for kept in (np.arange(0, PROBES, 2), np.arange(1, PROBES, 2)):
            twice = self.ask(endpoint, rows=kept.repeat(2))
            if self.differ(reader, batched[kept], twice[kept], LEAST_ROUNDING):
                return False
        return True

    def proved(self, shortcut: Endpoint, randomised: bool) -> tuple[Endpoint, Reader] | None:
        """Return the shortcut and its reader, if it gives what the untouched model does."""
        try:
            rows, reader = self.ask(shortcut), self.reader
            if shortcut.before:
                reader = self._reading.reader(rows, self._connection, shortcut)
                sound = agrees(reader, rows, self.reader, self.answer, shortcut.before, randomised)
                if sound and shortcut.decides and not randomised:
                    sound = self.only_rounding(shortcut, reader, rows, self.ask(shortcut, True))
            else:
                sound = randomised or self.only_rounding(shortcut, reader, rows, self.answer)
        except InputError:  # the edit does not suit this graph
            return None
        return (shortcut, reader) if sound else None


def _probes(images: Images) -> HostArray:
    """Return a few of the user's images and distortions of them, all distinct even for one image."""
    own = to_pixels(images.read(np.arange(PROBES) % min(len(images), OWN_PROBES), CPU))
    noise = (keyed_bits(np.arange(own[0].size)) >> 56).reshape(own[0].shape) / 255
    own[1] = own[1, :, ::-1] if len(images) == 1 else own[1]
    own[2] = own[2, :, :, ::-1] if len(images) <= 2 else own[2]
    own[-4:] = own[-4] / 2, 1 - own[-3], (own[-2] + noise) / 2, noise
    return np.asarray(np.rint(own * 255) / 255 if images.dtype == np.uint8 else own)


def agrees(
    reader: Reader,
    rows: HostArray,
    untouched: Reader,
    answer: HostArray,
    before: str | None,
    randomised: bool,
    tolerance: float = 0.02,
) -> bool:
    """Say whether an edited graph's rows give the logits behind the untouched model's answer."""
    if isinstance(untouched, DecisionReader):
        if not isinstance(reader, RelatedReader):
            return False
        same = untouched.open_ended or (reader.first, reader.count) == (
            untouched.first,
            untouched.count,
        )
        return same and (randomised or np.array_equal(rows[:, -1], answer[:, -1]))
    ours, theirs = reader.logits(rows), untouched.logits(answer)
    tags = type(untouched) is TagReader
    if ours.shape != theirs.shape or (tags and before == "Softmax"):
        return False
    if randomised:
        return True
    if before == "Sigmoid" and not tags:  # these need not sum to 1, but they keep the order
        best = np.take_along_axis(theirs, ours.argmax(axis=1)[:, None], axis=1)
        return not (best < theirs - 1e-3).any()

    def shares(values: HostArray) -> HostArray:
        if tags:
            return np.asarray(np.tanh(values / 2) / 2)
        weights = np.exp(values - values.max(axis=1, keepdims=True))
        return np.asarray(weights / weights.sum(axis=1, keepdims=True))

    return not (np.abs(shares(ours) - shares(theirs)) > tolerance).any()
