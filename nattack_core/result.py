"""What an attack returns."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from nattack_core.kernels.device import HostArray
from nattack_core.ledger import FLAT
from nattack_core.prior import Prior


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """Per-image fields are NumPy arrays with one entry an image; docs/api.md describes each."""

    status: HostArray
    reason: HostArray
    adversarial: Any
    queries: HostArray
    predicted: HostArray
    distance: HostArray
    margin: HostArray
    labels: HostArray
    targets: HostArray | None
    clean_correct: HostArray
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

    @property
    def success(self) -> HostArray:
        return np.asarray(self.status == "broken")

    @property
    def queries_to_success(self) -> HostArray:
        """Sorted, over the images that were right to begin with; infinite where not broken."""
        return np.sort(np.where(self.success, self.queries, np.inf)[self.clean_correct])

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
        return None if self.targets is not None else float((self.status == "not_broken").mean())

    @property
    def robust_accuracy_range(self) -> tuple[float, float] | None:
        """`robust_accuracy` with inconclusive images counted against the model, then for it."""
        if self.robust_accuracy is None:
            return None
        standing = np.isin(self.status, ("not_broken", "inconclusive"))
        return self.robust_accuracy, float(standing.mean())

    def _share_of_correct(self, chosen: HostArray) -> float | None:
        return float(chosen[self.clean_correct].mean()) if self.clean_correct.any() else None

    def summary(self) -> dict[str, Any]:
        """The totals and settings, ready for JSON."""
        statuses = ("broken", "not_broken", "already_wrong", "inconclusive")
        shown = (
            "clean_accuracy", "success_rate", "robust_accuracy", "robust_accuracy_range",
            "single_draw_rate", "total_queries", "norm", "eps", "effective_eps", "strategy",
            "max_queries", "seed", "device", "scores", "randomised", "labelled",
        )  # fmt: skip
        return {
            "images": len(self.status),
            **{status: int((self.status == status).sum()) for status in statuses},
            "inconclusive_reasons": dict(Counter(self.reason[self.reason != ""].tolist())),
            **{name: getattr(self, name) for name in shown},
        }

    def __repr__(self) -> str:
        facts, correct = self.summary(), int(self.clean_correct.sum())
        radius = _radius(self.effective_eps)
        if radius != _radius(self.eps):
            radius += f" ({_radius(self.eps)} requested)"
        aim = "Reached the target for" if self.targets is not None else "Broke"
        norm = {"linf": "Linf", "l2": "L2"}[self.norm]
        own = "" if self.labelled else " (no labels: the model's own predictions stand in)"
        lines = {"clean accuracy": f"{self.clean_accuracy:.1%} of {facts['images']} images{own}"}
        if self.success_rate is not None:
            lines["success rate"] = f"{self.success_rate:.1%}"
        if self.single_draw_rate is not None:
            lines["success rate"] += " (the model is randomised: wrong in most fresh draws)"
            lines["single-draw rate"] = f"{self.single_draw_rate:.1%} (wrong in any one draw)"
        if (span := self.robust_accuracy_range) is not None:
            shares = " to ".join(f"{share:.1%}" for share in dict.fromkeys(span))
            lines["robust accuracy"] = f"{shares} (an upper bound: more search may lower it)"
        if reasons := facts["inconclusive_reasons"]:
            lines["inconclusive"] = ", ".join(f"{n} with {why}" for why, n in reasons.items())
        if FLAT in reasons and self.strategy != "boundary":
            lines["inconclusive"] += (
                "; for a model that gives only a class, try strategy 'boundary'"
            )
        lines["queries"] = f"{self.total_queries:,} in all, at most {self.max_queries:,} an image"
        if facts["broken"]:
            lines["queries"] += f"; median {np.median(self.queries[self.success]):g} to break one"
        lines["search"] = f"{self.strategy} on {self.device}, reading {self.scores}"
        head = (
            f"{aim} {facts['broken']} of {correct} correctly classified images at {norm} {radius}."
        )
        return "\n".join([head, *(f"  {name:<17}{text}" for name, text in lines.items())])


def _radius(eps: float) -> str:
    levels = eps * 255
    return (
        f"{levels:.0f}/255" if abs(levels - round(levels)) < 1e-5 < levels < 255 else f"{eps:.4g}"
    )
