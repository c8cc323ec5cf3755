"""What a model's output row is follows from the user's word, the graph and the probes."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from nattack_core.adapters.models.base import Connection, Endpoint
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.querying.decisions import DecisionReader, TopReader, decision_reader
from nattack_core.querying.outputs import OutputKind, Reader, TagReader, in_unit_range, score_reader


@dataclass(frozen=True)
class Reading:
    """This is what the user said about the model's outputs."""

    returns: str = "auto"
    threshold: float = 0.5
    class_count: int | None = None  # for a model that names a class and does not list them

    def reader(self, rows: HostArray, connection: Connection, endpoint: Endpoint) -> Reader:
        """Return the reader for an endpoint that gave these rows to the probes."""
        tags, lone = self.returns == "tags", rows.shape[1] == 1
        if tags and connection.decided_tags:
            raise InputError(
                f"the model gives both scores and its own tags, in {connection.decided_tags!r}; name "
                "that output to be judged by it, or name the scores and give their threshold"
            )
        if endpoint.decides and tags:
            raise InputError("the model names one class per image, so it has no tags; give classes")
        if endpoint.decides or (lone and self._is_class(rows, connection)):
            listed = range(self.class_count) if self.class_count else None
            return decision_reader(rows, connection.classes or listed)
        if self.returns == "classes":
            return TopReader(OutputKind.DECISION, rows.shape[1])
        sigmoid = False if endpoint.before else connection.ends_in_sigmoid
        return score_reader(rows, sigmoid, tags, self.threshold)

    def _is_class(self, rows: HostArray, connection: Connection) -> bool:
        if self.returns != "auto":
            return self.returns == "classes"
        if connection.quantised or connection.ends_in_sigmoid is not None:
            return False
        whole = (
            rows.dtype.kind == "f" and (rows % 1 == 0).all() and 0 <= rows.min() < rows.max() > 1
        )
        return bool(rows.dtype.kind in "iu" or whole)


def may_be_tags(rows: HostArray, reader: Reader, connection: Connection) -> bool:
    """Say whether these are several probabilities that do not compete with each other."""
    if rows.shape[1] == 1 or isinstance(reader, DecisionReader | TagReader):
        return False
    if connection.ends_in_sigmoid is not None:
        return connection.ends_in_sigmoid
    if reader.kind is not OutputKind.LOGITS or not in_unit_range(rows):
        return False
    # Trained sigmoids lie near 0 and 1. A softmax that is cut to its best classes has true zeros.
    sure = (rows < 0.1).mean() + (rows > 0.9).mean() > 0.3 and (rows > 0.9).any()
    return bool(sure and (rows.sum(axis=1, dtype=np.float64).max() > 1.05 or rows.all()))
