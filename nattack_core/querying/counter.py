"""Every call of a model passes through here, in batches that fit, and every row is counted."""

from __future__ import annotations

import numpy as np

from nattack_core.adapters.models.base import Endpoint
from nattack_core.errors import InputError, out_of_memory
from nattack_core.kernels.device import Array, Device


class QueryCounter:
    def __init__(self, device: Device, batch_size: int) -> None:
        self.device, self.batch_size, self.rows_sent = device, batch_size, 0
        self._width = 0  # of the first answer, which every later one must share

    def take_count(self) -> int:
        """Return the number of rows sent since this was last called."""
        rows, self.rows_sent = self.rows_sent, 0
        return rows

    def query(self, endpoint: Endpoint, fed: Array, alone: bool = False) -> Array:
        """Return raw scores, (len(fed), width). If memory runs out, the batch size is halved.

        With `alone`, no call holds two different rows.
        """
        parts, at = [], 0
        while at < len(fed):
            size = endpoint.batching.call_size(len(fed) - at, 1 if alone else self.batch_size)
            try:
                parts.append(self._call(endpoint, fed[at : at + (1 if alone else size)], size))
                at += len(parts[-1])
            except Exception as error:
                if size == 1 or endpoint.fixed_rows or not out_of_memory(error):
                    raise
                self.batch_size = size // 2
        return parts[0] if len(parts) == 1 else self.device.xp.concatenate(parts)

    def _call(self, endpoint: Endpoint, fed: Array, rows: int) -> Array:
        if rows > (wanted := len(fed)):
            fed = self.device.take(fed, np.arange(rows) % wanted)
        self.rows_sent += rows
        scores = endpoint.run(fed)
        if rows == 1:  # a model may squeeze the batch axis away
            scores = scores.reshape(1, *scores.shape)
        wide = [axis for axis in scores.shape[1:] if axis != 1]
        remedy = "it must return one row of class scores per image"
        if scores.shape[:1] != (rows,) or len(wide) > 1 or scores.dtype.kind not in "biuf":
            seen = f"{scores.dtype} of shape {scores.shape} for {rows} images"
            raise InputError(f"the model returned {seen}; {remedy}")
        scores = scores.reshape(rows, -1)
        self._width = self._width or scores.shape[1]
        if scores.shape[1] != self._width:
            seen = f"{self._width} scores per image, then {scores.shape[1]}"
            raise InputError(f"the model returned {seen}; {remedy}")
        return scores[:wanted]
