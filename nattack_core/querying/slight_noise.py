"""Where a randomised model's noise is far smaller than a margin, one draw shows its usual answer."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nattack_core.kernels.device import HostArray
from nattack_core.querying.probing import ModelTraits

_CLEAR = 8  # a margin must exceed the widest change of any probe's logit by this factor
_AGREEING = 3  # by no more than this factor may two draws of a margin differ
_SPARE_DRAWS, _DRAWS_PER_CASE = 96, 8


class SlightNoise:
    """The probes may have missed noise that sets in near a boundary, so the first cases are drawn
    several times. After one disagreement, every case is left to the sequential tests.
    """

    def __init__(self, traits: ModelTraits) -> None:
        draws = np.array([traits.reader.exact(answer) for answer in traits.answers])
        self._widest = float(np.ptp(draws, axis=0).max())
        self._spare_draws = _SPARE_DRAWS
        self._trusted = self._widest > 0  # or else the noise was found later, and has no known size

    def settles(
        self, margins: HostArray, draw: Callable[[HostArray], HostArray], least_draws: int = 0
    ) -> HostArray:
        """Return a mask of the cases in which most draws have the sign of `margins`.

        `draw` returns a fresh margin for each of the cases that it is given.
        """
        clear: HostArray = (np.abs(margins) > _CLEAR * self._widest) & self._trusted
        if len(cases := np.flatnonzero(clear)):
            spare = min(_DRAWS_PER_CASE, self._spare_draws // len(cases))
            self._spare_draws -= spare * len(cases)
            for _ in range(least_draws + spare):
                changes = np.abs(draw(cases) - margins[cases])
                self._trusted &= bool((changes <= _AGREEING * self._widest).all())
                if not self._trusted:
                    break
        return clear & self._trusted
