"""A model's backward pass is proved on the probes, and then gives gradients in pixel units."""

from __future__ import annotations

import numpy as np

from nattack_core.adapters.models.base import Connection, Endpoint, NoBackwardError
from nattack_core.errors import one_line
from nattack_core.kernels.device import Array, HostArray, to_host
from nattack_core.querying.counter import QueryCounter
from nattack_core.querying.decisions import TopReader
from nattack_core.querying.probing import PROBES, ModelTraits, agrees
from nattack_core.querying.reading import Reading

_TOLERANCE = 0.25  # of a probability; a quantised graph is differentiated in float arithmetic


def _failed(error: Exception) -> NoBackwardError:
    return NoBackwardError(f"the backward graph failed ({one_line(error)})")


class Differentiator:
    """Its rows are no queries, so it has a counter of its own, which only splits the batches."""

    def __init__(
        self, connection: Connection, counter: QueryCounter, traits: ModelTraits, reading: Reading
    ) -> None:
        self._feed, self._alone = connection.feed, traits.rows_interact
        self._counter = QueryCounter(counter.device, counter.batch_size)
        answer, decides = traits.answers[0], connection.untouched.decides
        untouched = traits.reader
        if isinstance(untouched, TopReader):  # the file has the scores that its user would hide
            reading = Reading("scores")
            untouched = reading.reader(answer, connection, connection.untouched)
        try:
            self._backward = connection.backward(traits.searched.fixed_rows is None)
            scores = to_host(self._run(traits.probes, np.zeros((PROBES, 1), np.float32), (0, 0))[0])
            rows = np.hstack([scores, answer[:, -1:]]) if decides else scores
            endpoint = Endpoint(lambda fed: fed, before=self._backward.before, decides=decides)
            self._reader, self._decides = reading.reader(rows, connection, endpoint), decides
        except NoBackwardError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no other base
            raise _failed(error) from error
        before = self._backward.before
        if not agrees(self._reader, rows, untouched, answer, before, traits.randomised, _TOLERANCE):
            raise NoBackwardError("the backward graph's scores do not explain the model's answers")

    def __call__(self, fed: Array, weights: HostArray) -> tuple[Array, Array]:
        """Return the logits, and the NCHW gradient of their sum under each row's weights."""
        try:
            scores, gradients = self._run(fed, *self._reader.pull_back(weights))
        except MemoryError:  # the driver tries again in fewer slots
            raise
        except Exception as error:
            raise _failed(error) from error
        if self._decides:  # the reader drops a last column
            scores = self._counter.device.xp.concatenate([scores, scores[:, :1]], 1)
        return self._reader.logits(scores), self._feed.pull_back(gradients)

    def _run(self, fed: Array, weights: HostArray, powers: tuple[int, int]) -> tuple[Array, Array]:
        device, size = self._counter.device, fed[0].size
        given = device.put(np.ascontiguousarray(weights, np.float32))

        def run(rows: Array) -> Array:
            scores, gradients = self._backward.run(fed[rows], given[rows], powers)
            return device.xp.concatenate([gradients.reshape(len(rows), size), scores], 1)

        endpoint = Endpoint(run, self._backward.batching)
        both = self._counter.query(endpoint, device.xp.arange(len(fed)), self._alone)
        return both[:, size:], both[:, :size].reshape(fed.shape)
