"""What an attack returns."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from nattack_core.kernels.device import HostArray
from nattack_core.results.record import Columns
from nattack_core.results.status import STANDING, Status
from nattack_core.strategies.starts.prior import Prior


@dataclass(frozen=True)
class Samples:
    """A few broken images to show, as NCHW rows on the host."""

    indices: HostArray
    clean: HostArray
    examples: HostArray


@dataclass(frozen=True, eq=False, repr=False)
class Result(Columns):
    """Per-image fields are NumPy arrays with one entry per image; docs/api.md describes each."""

    _adversarial: Any  # or a function that maps it from the disk
    labels: HostArray
    targets: HostArray | None
    names: list[str] | None
    total_queries: int
    norm: str
    eps: float
    effective_eps: float
    strategy: str
    max_queries: int
    seed: int
    device: str
    scores: str
    randomised: bool
    labelled: bool
    prior: Prior | None
    class_names: dict[int, str] | None
    samples: Samples | None
    smaller: tuple[Result, ...] = ()  # at the run's other radii, the smallest first

    @property
    def adversarial(self) -> Any:
        return self._adversarial() if callable(self._adversarial) else self._adversarial

    @property
    def by_radius(self) -> dict[float, Result]:
        """The result at each radius asked for, the smallest first. The last is this one."""
        return {result.eps: result for result in (*self.smaller, self)}

    @property
    def success(self) -> HostArray:
        return np.asarray(self.status == Status.BROKEN)

    @property
    def queries_to_success(self) -> HostArray:
        """Sorted, over the images that were right to begin with; infinite where not broken."""
        counts: HostArray = np.where(self.success, self.queries, np.inf)[self.clean_correct]
        return np.sort(counts)

    @property
    def clean_accuracy(self) -> float:
        return float(self.clean_correct.mean())

    @property
    def success_rate(self) -> float | None:
        """Broken, of the images that were right to begin with; None if none was."""
        return self._share_of_correct(self.success)

    @property
    def single_draw_rate(self) -> float | None:
        """The paper's measure for a randomised model: fooled in any one evaluation. Else None."""
        return self._share_of_correct(self.margin < 0) if self.randomised else None

    @property
    def robust_accuracy(self) -> float | None:
        """Not broken, of all images; None for a targeted run. A stronger search may lower it."""
        return (
            None if self.targets is not None else float((self.status == Status.NOT_BROKEN).mean())
        )

    @property
    def robust_accuracy_range(self) -> tuple[float, float] | None:
        """`robust_accuracy` with inconclusive images counted against the model, then for it."""
        if self.robust_accuracy is None:
            return None
        standing = np.isin(self.status, STANDING)
        return self.robust_accuracy, float(standing.mean())

    def count(self, status: Status) -> int:
        return int((self.status == status).sum())

    def _share_of_correct(self, chosen: HostArray) -> float | None:
        return float(chosen[self.clean_correct].mean()) if self.clean_correct.any() else None

    def summary(self) -> dict[str, Any]:
        """The totals and settings, ready for JSON."""
        shown = (
            "clean_accuracy", "success_rate", "robust_accuracy", "robust_accuracy_range",
            "single_draw_rate", "total_queries", "norm", "eps", "effective_eps", "strategy",
            "max_queries", "seed", "device", "scores", "randomised", "labelled",
        )  # fmt: skip
        summary = {
            "images": len(self.status),
            **{status.value: self.count(status) for status in Status},
            "inconclusive_reasons": dict(Counter(self.reason[self.reason != ""].tolist())),
            **{name: getattr(self, name) for name in shown},
        }
        if self.smaller:
            varying = "eps", "effective_eps", *map(str, Status), *shown[1:4]
            points = [*(result.summary() for result in self.smaller), summary]
            summary["curve"] = [{name: point[name] for name in varying} for point in points]
        return summary
