"""Sequential tests show whether a randomised model gives an answer in most of its draws."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from nattack_core.kernels.device import HostArray

RISK = 0.01
MOST_DRAWS, MOST_CONFIRMING_DRAWS = 400, 1000
# An example is tested against 55 % rather than 50 %, so that a recount finds a clear majority.
EXAMPLE_SHARE = 0.55
_HOPELESS = 0.1  # evidence under which an attempt is dropped; dropping adds no risk
_ALTERNATIVES = np.array([0.61, 0.68, 0.78, 0.88, 0.97])

# A draw takes the indices of the open cases, and gives one fresh yes or no for each.
type Draw = Callable[[HostArray], HostArray]


def evidence(yes: HostArray, no: HostArray, share: float) -> HostArray:
    """Return a likelihood ratio against "the chance of yes is at most `share`".

    If that holds, the ratio ever reaches 1/r with probability at most r, however often it is
    looked at (Ville's inequality).
    """
    per_yes, per_no = np.log(_ALTERNATIVES / share), np.log((1 - _ALTERNATIVES) / (1 - share))
    return np.asarray(np.exp(yes[:, None] * per_yes + no[:, None] * per_no).mean(axis=1))


def _count(
    draw: Draw, allowed: HostArray, settled: Callable[[HostArray, HostArray], HostArray]
) -> tuple[HostArray, HostArray]:
    yes, no = np.zeros((2, len(allowed)), np.int64)
    while len(cases := np.flatnonzero((yes + no < allowed) & ~settled(yes, no))):
        answers = draw(cases)
        yes[cases] += answers
        no[cases] += ~answers
    return yes, no


def decide(draw: Draw, allowed: HostArray) -> tuple[HostArray, HostArray]:
    """Return 1 where most answers are yes, -1 where most are no, else 0; and the draws used."""
    return _decide(draw, allowed, RISK)


def _decide(draw: Draw, allowed: HostArray, risk_of_no: float) -> tuple[HostArray, HostArray]:
    def side(yes: HostArray, no: HostArray) -> HostArray:
        sure_yes = evidence(yes, no, 0.5) >= 1 / RISK
        sure_no = evidence(no, yes, 0.5) >= 1 / risk_of_no
        return np.asarray(sure_yes.astype(int) - sure_no)

    yes, no = _count(draw, np.minimum(allowed, MOST_DRAWS), lambda yes, no: side(yes, no) != 0)
    return side(yes, no), yes + no


def audit(draw: Draw, count: int, claims: int) -> HostArray:
    """Decide, for `count` of `claims` claims that most answers are yes.

    If all of them hold, the chance that any is given -1 is at most RISK.
    """
    return _decide(draw, np.full(count, MOST_DRAWS), RISK / claims)[0]


def confirm(draw: Draw, allowed: HostArray, attempt: HostArray) -> tuple[HostArray, HostArray]:
    """Return whether most answers are yes, and the draws used.

    An image's attempt k may err with probability RISK / (k (k + 1)), which sums to RISK.
    """
    needed = attempt * (attempt + 1) / RISK

    def settled(yes: HostArray, no: HostArray) -> HostArray:
        so_far = evidence(yes, no, EXAMPLE_SHARE)
        return np.asarray((so_far >= needed) | (so_far < _HOPELESS))

    yes, no = _count(draw, np.minimum(allowed, MOST_CONFIRMING_DRAWS), settled)
    return evidence(yes, no, EXAMPLE_SHARE) >= needed, yes + no
