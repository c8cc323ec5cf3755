"""A difference holds two paired runs, and says in figures and in words how they compare."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, override

import numpy as np

from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray
from nattack_core.report import words
from nattack_core.report.statistics import paired_interval
from nattack_core.results.result import Result, Samples
from nattack_core.results.status import STANDING, Finder, Status

_MOST_NAMED = 8


@dataclass(frozen=True)
class Side:
    path: Path
    model: str
    result: Result
    rule: Mapping[str, Any]  # the options that decide what counts as a wrong answer
    samples: Samples | None  # of the images that only this run broke

    @property
    def held(self) -> HostArray:
        return np.asarray(self.result.status == Status.NOT_BROKEN)

    @property
    def may_have_held(self) -> HostArray:
        return np.isin(self.result.status, STANDING)

    @property
    def used_gradients(self) -> bool:
        check = self.result.gradient_check
        return not self.result.by_queries or bool(check and not check.failure)

    @property
    def search(self) -> str:
        result = self.result
        if not result.by_queries:
            return "gradients alone"
        after = ", then gradients" * self.used_gradients
        return f"{result.strategy} with {result.max_queries:,} queries per image{after}"

    def held_against(self, other: Side) -> HostArray:
        """Return the images that would have held, had this run had only the other run's means."""
        result = self.result
        if other.used_gradients or not result.by_queries:
            return self.held
        beyond = (result.found_by == Finder.GRADIENTS) | (result.queries > other.result.max_queries)
        return np.asarray(self.held | (result.success & beyond))

    def lost_beside(self, other: Result) -> HostArray:
        """Return the images that held in the other run, and not in this one."""
        return np.flatnonzero((other.status == Status.NOT_BROKEN) & ~self.held)

    def summary(self) -> dict[str, Any]:
        totals = self.result.summary()
        shown = "clean_accuracy", "robust_accuracy", "inconclusive"
        own = {"run": str(self.path), "model": self.model, "search": self.search}
        return {**own, **{name: totals[name] for name in shown}}


@dataclass(frozen=True, repr=False)
class Difference:
    """docs/comparing.md describes each property."""

    a: Side
    b: Side
    other_radii: tuple[float, ...] = ()  # at which both runs also have results

    @property
    def difference(self) -> float:
        return (int(self.b.held.sum()) - int(self.a.held.sum())) / len(self.a.held)

    @property
    def interval(self) -> tuple[float, float]:
        """Each end counts the inconclusive images in the way that moves it outwards."""
        a, b = self.a, self.b
        low, _ = paired_interval(a.may_have_held, b.held)
        _, high = paired_interval(a.held, b.may_have_held)
        return low, high

    @property
    def dropped(self) -> bool:
        return self.interval[1] < 0

    @property
    def lost_only_by_a(self) -> HostArray:
        return self.a.lost_beside(self.b.result)

    @property
    def lost_only_by_b(self) -> HostArray:
        return self.b.lost_beside(self.a.result)

    @property
    def undecided(self) -> str | None:
        """Say why a drop cannot be ruled out, if none is shown."""
        a, b = self.a, self.b
        if self.dropped:
            return None
        if paired_interval(a.may_have_held, b.held)[1] < 0:
            return (
                "B is clearly weaker if the inconclusive images count against it; "
                "each run's report says why they are inconclusive"
            )
        if paired_interval(a.held_against(b), b.held)[1] < 0:
            return (
                "B is clearly weaker if A is allowed only the queries that B had, and no gradients; "
                "run both with the same --max-queries and --no-gradients"
            )
        if not (a.result.by_queries or b.used_gradients):
            return "A met only gradients, and B only queries; run both with the same --strategy"
        return None

    @property
    def notes(self) -> list[str]:
        """Return the reasons why the difference may not be that between the models."""
        return [*filter(None, [self.undecided]), *self._notes()]

    def _notes(self) -> Iterator[str]:
        if self.other_radii:
            radii = ", ".join(map(words.radius, self.other_radii))
            yield f"both runs also have results at {radii}; compare those with --eps"
        for name in ("reject_class", "threshold"):
            if (first := self.a.rule[name]) != (second := self.b.rule[name]):
                yield f"{name} is {first} in A and {second} in B"
        if self.a.search != self.b.search:
            yield (
                f"the searches differ (A: {self.a.search}; B: {self.b.search}), "
                "and the weaker one flatters its model"
            )
        elif self.a.result.scores != self.b.result.scores:
            yield f"A's search read {self.a.result.scores}, and B's read {self.b.result.scores}"
        for name, side in (("A", self.a), ("B", self.b)):
            if (check := side.result.gradient_check) and check.masking:
                yield f"{name} masks its gradients, so its figure may be too high"
            if count := side.result.count(Status.INCONCLUSIVE):
                yield f"{name} has {count:,} inconclusive images, which widen the interval"

    @property
    def finding(self) -> str:
        low, high = self.interval
        verdict = "B is weaker than A" if high < 0 else "B held more images than A"
        verdict = "These images show no clear difference" if low <= 0 <= high else verdict
        verdict = "The comparison is undecided" if self.undecided else verdict
        result = self.a.result
        return (
            f"{verdict} at {words.extent(result)}: the "
            f"change in {words.share_name(result)} is {100 * self.difference:+.1f} points "
            f"(95% interval {100 * low:+.1f} to {100 * high:+.1f})."
        )

    def name(self, image: int) -> str:
        names = self.a.result.names or self.b.result.names
        return names[image] if names else str(image)

    def summary(self) -> dict[str, Any]:
        """Return the comparison, ready for JSON."""
        return {
            "images": len(self.a.held),
            "norm": self.a.result.norm,
            "effective_eps": self.a.result.effective_eps,
            "difference": self.difference,
            "interval": list(self.interval),
            "dropped": self.dropped,
            "undecided": self.undecided,
            "lost_only_by_a": self.lost_only_by_a.tolist(),
            "lost_only_by_b": self.lost_only_by_b.tolist(),
            "a": self.a.summary(),
            "b": self.b.summary(),
            "notes": self.notes,
        }

    @override
    def __repr__(self) -> str:
        lines = [self.finding]
        for name, side in (("A", self.a), ("B", self.b)):
            result = side.result
            clean = f"clean accuracy {result.clean_accuracy:.1%}, " * result.labelled
            held = f"{words.share_name(result)} {words.robust_accuracy(result)}"
            lines.append(f"  {name:<16}{side.model}: {clean}{held}")
        for name, lost in (("A", self.lost_only_by_a), ("B", self.lost_only_by_b)):
            named = ", ".join(map(self.name, lost[:_MOST_NAMED].tolist()))
            named += " and more" * (len(lost) > _MOST_NAMED)
            count = f"{len(lost):,} of {len(self.a.held):,} images"
            lines.append(f"  lost only by {name}  {count}{f': {named}' if named else ''}")
        return "\n".join([*lines, *(f"Note: {note}." for note in self.notes)])

    def save_page(self, path: str | os.PathLike[str]) -> Path:
        """Write one self-contained page. Only an earlier page of this kind is overwritten."""
        from nattack_core.report.diff_page import TITLE, render_diff

        path = Path(path)
        if path.exists() and not (path.is_file() and TITLE.encode() in path.read_bytes()):
            raise InputError(f"the page would overwrite {path}; name another file")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(render_diff(self).encode("utf-8", "backslashreplace"))
        return path
