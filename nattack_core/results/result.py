"""An attack returns a Result."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.results.record import Columns
from nattack_core.results.status import STANDING, Finder, Status
from nattack_core.strategies.starts.prior import Prior

GATE_QUERIES = 1000  # per image; a gate cannot pass on a shorter search
_MASKING = 0.2  # the share of a sample that gradients may miss


@dataclass(frozen=True)
class Samples:
    """These are a few broken images to show, as NCHW rows on the host."""

    indices: HostArray
    clean: HostArray
    examples: HostArray


@dataclass(frozen=True)
class GradientCheck:
    """This says whether the gradient check ran, and whether its failures mean anything."""

    failure: str | None  # why it did not run
    survivors: int = 0  # of the search
    useless: int = 0  # survivors that had only zero or NaN gradients
    sampled: int = 0  # images that queries broke, on which gradients were tried as well
    missed: int = 0  # of those

    @property
    def masking(self) -> bool:
        return self.missed > _MASKING * self.sampled or self.useless > _MASKING * self.survivors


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
    black_box_status: HostArray | None  # before the gradient check; None if no queries searched
    gradient_check: GradientCheck | None
    fail_under: float | None
    found_by: HostArray
    smallest: bool  # each image's smallest perturbation was sought, and `eps` is no limit
    mask_pixels: int | None
    surrogates: tuple[str, ...]  # their paths
    smaller: tuple[Result, ...] = ()  # at the run's other radii, the smallest first

    @property
    def adversarial(self) -> Any:
        return self._adversarial() if callable(self._adversarial) else self._adversarial

    @property
    def by_radius(self) -> dict[float, Result]:
        """Return the result at each radius asked for, the smallest first. The last is this one."""
        return {result.eps: result for result in (*self.smaller, self)}

    @property
    def success(self) -> HostArray:
        return np.asarray(self.status == Status.BROKEN)

    @property
    def by_queries(self) -> bool:
        """Say whether a black-box search ran."""
        return self.black_box_status is not None

    @property
    def queries_to_success(self) -> HostArray:
        """Return sorted counts for the images that were right; infinite where queries failed."""
        counts: HostArray = np.where(self.found_by == Finder.QUERIES, self.queries, np.inf)
        return np.sort(counts[self.clean_correct])

    @property
    def clean_accuracy(self) -> float:
        return float(self.clean_correct.mean())

    @property
    def success_rate(self) -> float | None:
        """Return the share broken of the images that were right, or None if none was."""
        return self._share_of_correct(self.success)

    @property
    def single_draw_rate(self) -> float | None:
        """Return the paper's measure for a randomised model, by which one fooled draw counts."""
        return self._share_of_correct(self.margin < 0) if self.randomised else None

    @property
    def robust_accuracy(self) -> float | None:
        """Return the share not broken of all images, or None with targets or with no one radius."""
        if self.targets is not None or self.smallest:
            return None
        return float((self.status == Status.NOT_BROKEN).mean())

    @property
    def smallest_distances(self) -> HostArray:
        """Return sorted distances for the images that were right; infinite where none was found."""
        distances: HostArray = np.where(self.success, self.distance, np.inf)
        return np.sort(distances[self.clean_correct])

    @property
    def median_distance(self) -> float | None:
        """Return None unless at least half of the images that were right have an example."""
        distances = self.smallest_distances
        median = float(np.median(distances)) if len(distances) else np.inf
        return median if np.isfinite(median) else None

    def accuracy_at(self, radius: float) -> float:
        """Return the share of images that are right and have no known example within `radius`."""
        if not self.smallest:
            raise InputError(
                'accuracy_at needs a run with eps="smallest"; use by_radius for this one'
            )
        return float((self.smallest_distances > radius * (1 + 1e-12)).sum() / len(self.status))

    @property
    def black_box_robust_accuracy(self) -> float | None:
        if self.black_box_status is None or self.robust_accuracy is None:
            return None
        return float((self.black_box_status == Status.NOT_BROKEN).mean())

    @property
    def gate(self) -> dict[str, Any] | None:
        """Return the verdict of --fail-under. It may fail after any search, but not pass."""
        if self.fail_under is None:
            return None
        check, high_enough = self.gradient_check, (self.robust_accuracy or 0) >= self.fail_under
        real = not self.by_queries or self.max_queries >= GATE_QUERIES
        real |= check is not None and not (check.failure or check.masking)
        doubt = {"undecided": True} if high_enough and not real else {}
        return {"fail_under": self.fail_under, "passed": high_enough and real, **doubt}

    @property
    def robust_accuracy_range(self) -> tuple[float, float] | None:
        """Return `robust_accuracy` with inconclusive images counted against the model, then for it."""
        if self.robust_accuracy is None:
            return None
        standing = np.isin(self.status, STANDING)
        return self.robust_accuracy, float(standing.mean())

    def count(self, status: Status) -> int:
        return int((self.status == status).sum())

    def _share_of_correct(self, chosen: HostArray) -> float | None:
        return float(chosen[self.clean_correct].mean()) if self.clean_correct.any() else None

    def summary(self) -> dict[str, Any]:
        """Return the totals and settings, ready for JSON."""
        shown = (
            "clean_accuracy", "success_rate", "robust_accuracy", "robust_accuracy_range",
            "black_box_robust_accuracy", "single_draw_rate", "total_queries", "norm", "eps",
            "effective_eps", "strategy",
            "max_queries", "seed", "device", "scores", "randomised", "labelled", "gate",
        )  # fmt: skip
        check = self.gradient_check
        summary = {
            "images": len(self.status),
            **{status.value: self.count(status) for status in Status},
            "inconclusive_reasons": dict(Counter(self.reason[self.reason != ""].tolist())),
            **{name: getattr(self, name) for name in shown},
            "found_by": {by.value: int((self.found_by == by).sum()) for by in Finder},
            "gradient_steps": int(self.gradient_steps.sum()),
            "gradient_check": check
            and {**vars(check), "ran": not check.failure, "masking": check.masking},
        }
        if self.smallest:
            summary |= {
                "eps": "smallest",
                "effective_eps": None,
                "median_distance": self.median_distance,
            }
        if self.surrogates:
            summary["surrogates"] = list(self.surrogates)
        if self.mask_pixels:
            summary["mask_pixels"] = self.mask_pixels
        if self.smaller:
            varying = "eps", "effective_eps", *map(str, Status), *shown[1:4]
            points = [*(result.summary() for result in self.smaller), summary]
            varying += ("black_box_robust_accuracy",) * (check is not None)
            summary["curve"] = [{name: point[name] for name in varying} for point in points]
        return summary
