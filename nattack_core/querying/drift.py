"""A model that is not a file may change during a run. Known images are asked again to find out."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.querying.probing import BATCH_TOLERANCE, ModelTraits, spread

_FIRST_DRAWS, _REDRAWS = 8, 16
_SUSPICIOUS, _CERTAIN = 3.0, 4.5  # standard errors


class TurnedOutRandomError(Exception):
    """A model that the probes took for deterministic gave two answers to one input."""


class ModelChangedError(InputError):
    """The model no longer gives the answers that it gave when the run began."""


class DriftCheck:
    """`ask` returns the untouched model's exact logits for one probe, in a call of its own."""

    def __init__(self, traits: ModelTraits, ask: Callable[[int], HostArray]) -> None:
        classes = traits.reader.exact(traits.answers[0]).argmax(axis=1)
        probes = 0, int((classes != classes[0]).argmax())  # of two classes, where there are two
        draws = range(_FIRST_DRAWS if traits.randomised else 1)
        self._ask, self._first_class = ask, classes[0]
        self._known = {probe: np.array([ask(probe) for _ in draws]) for probe in set(probes)}
        self._tolerance = max(BATCH_TOLERANCE, 2 * traits.rounding)

    def require_unchanged(self, randomised: bool, recent_class: int) -> None:
        """A model that is stuck on `recent_class` shows it best on a probe of another class."""
        probe = max(self._known) if recent_class == self._first_class else 0
        known = self._known[probe]
        if not self._departs(known, self._ask(probe)[None], _SUSPICIOUS):
            return
        again = np.array([self._ask(probe) for _ in range(_REDRAWS)])
        if self._departs(known, again, _CERTAIN):
            raise ModelChangedError(
                "the model's answer for a known image changed during the run, so the run stopped "
                "and no later verdict was kept; restore the model, and repeat the command"
            )
        if not randomised:
            raise TurnedOutRandomError

    def _departs(self, known: HostArray, fresh: HostArray, errors: float) -> bool:
        if np.isnan(fresh).any(axis=1).all() and not np.isnan(known).any():
            return True
        noise = max(spread(known), spread(fresh)) * math.sqrt(1 / len(known) + 1 / len(fresh))
        old, new = (
            np.where(np.abs(draws) < 1e9, draws, 0).mean(axis=0) for draws in (known, fresh)
        )
        moves, allowed = np.abs(new - old), self._tolerance * np.abs(old).max()
        return bool(moves.max() > allowed and np.sqrt((moves**2).mean()) > errors * noise)
