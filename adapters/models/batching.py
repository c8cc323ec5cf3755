"""These rules choose how many rows go in each call of a model. A call with too few is padded.

On a GPU, each convolution plans its algorithm again whenever its session's batch size changes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

PADDING_SHARE = 0.14  # of the real rows, at most
_CHEAP_ROWS = 16  # so few rows do not fill a GPU


class Batching(Protocol):
    def call_size(self, wanted: int, most: int) -> int:
        """Choose the size of the next call, when `wanted` rows remain and `most` fit in memory."""


class AnySize:
    def call_size(self, wanted: int, most: int) -> int:
        return min(wanted, most)


@dataclass(frozen=True)
class FixedSize:
    rows: int

    def call_size(self, wanted: int, most: int) -> int:
        return self.rows


class FewSizes:
    """Powers of four, for a model that has a session for each size.

    A batch is padded while that is cheap and within PADDING_SHARE, and is split otherwise.
    """

    def __init__(self) -> None:
        self._allowance = 0.0

    def call_size(self, wanted: int, most: int) -> int:
        above = 4 ** (((wanted - 1).bit_length() + 1) // 2)
        size = min(above, most)
        if size - wanted > min(
            self._allowance + PADDING_SHARE * wanted, max(_CHEAP_ROWS, size / 8)
        ):
            size = above // 4
        self._allowance += PADDING_SHARE * min(size, wanted) - max(size - wanted, 0)
        return size


class SteadySize:
    """The last size for as long as it needs little padding, for a model that has one session."""

    def __init__(self) -> None:
        self._size = 0

    def call_size(self, wanted: int, most: int) -> int:
        wanted = min(max(wanted, _CHEAP_ROWS), most)
        if not wanted <= self._size <= min(wanted * (1 + PADDING_SHARE), most):
            self._size = wanted
        return self._size
