"""A setup holds the settings that define a run, and says whether two runs are the same."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.data.layout import Layout
from nattack_core.engine.job import Job
from nattack_core.kernels.device import HostArray
from nattack_core.querying.counted_model import CountedModel
from nattack_core.querying.outputs import OutputKind
from nattack_core.querying.problem import Problem
from nattack_core.request import Request
from nattack_core.threat.region import Region

_PROBE_CLASSES = 16


@dataclass(frozen=True)
class Setup:
    """docs/run-format.md describes each field. A field that is added needs a default."""

    eps: list[float]  # the largest first
    effective_eps: list[float]
    norm: str
    strategy: dict[str, Any]
    seed: int
    reject_class: int | None
    classes: list[int]
    labelled: bool
    targeted: bool
    images: dict[str, Any]
    model: dict[str, Any]
    sha256: dict[str, str] = dataclasses.field(default_factory=dict)  # only if the run is saved
    returns: str = "auto"
    threshold: float = 0.5
    tags: bool = False
    trust_preprocessing: bool = False
    smallest: bool = False  # if True, `eps` is the greatest distance there is
    mask_pixels: int | None = None  # the most that one image's mask allows
    by_queries: bool = True  # False if the search uses gradients
    surrogates: list[dict[str, Any]] = dataclasses.field(default_factory=list)

    @classmethod
    def of(cls, request: Request, problem: Problem, job: Job, regions: Sequence[Region]) -> Setup:
        run = None if request.run_dir is None else Path(request.run_dir)
        images, strategy, window = problem.images, job.strategy, job.region.window
        defaults = {
            f.name: f.default for f in getattr(strategy, "__dataclass_fields__", {}).values()
        }
        changed = {
            k: v for k, v in vars(strategy).items() if _as_json(v) != _as_json(defaults.get(k, ...))
        }
        return cls(
            eps=[region.requested for region in regions],
            effective_eps=[region.radius for region in regions],
            norm=job.region.norm,
            strategy={"name": strategy.name, "settings": _as_json(changed)},
            seed=job.seed,
            classes=problem.goal.classes.numbers.tolist(),
            **problem.goal.record(),
            images={
                "count": len(images),
                "layout": images.layout.name,
                "item": list(images.layout.item),
                "shape": list(images.shape),
                "dtype": images.dtype.name,
                "framing": _as_json(vars(problem.framing)),
            },
            model={**problem.model.source.record(run), **_traits(problem.model)},
            returns=problem.model.reading.returns,
            smallest=job.region.smallest,
            mask_pixels=int(window.mask.sum(axis=(1, 2)).max()) if window else None,
            by_queries=not strategy.needs_gradients,
            surrogates=[each.source.record(run) for each in problem.surrogates],
            threshold=request.threshold,
            trust_preprocessing=bool(request.trust_preprocessing),
        )

    @property
    def layout(self) -> Layout:
        return Layout(self.images["layout"], self.images["count"], tuple(self.images["item"]))

    @property
    def label_shape(self) -> tuple[int, ...]:
        return (len(self.classes),) if self.tags else ()

    def differences(self, given: Setup) -> Iterator[str]:
        """Yield, in words, each way in which `given` departs from this run."""
        if self.sha256.get("model") != given.sha256.get("model") or _other_answers(self, given):
            yield "the model is another"
        for name in sorted({*self.sha256, *given.sha256} - {"model"}):
            if self.sha256.get(name) != given.sha256.get(name):
                yield f"the {name} {'differ' if name.endswith('s') else 'differs'}"
        then, now = self._compared(), given._compared()
        for name in (name for name in then if name in now and then[name] != now[name]):
            yield f"{name} is {now[name]}, not {then[name]}"

    def _compared(self) -> dict[str, Any]:
        names = "eps", "norm", "strategy", "seed", "reject_class", "threshold", "tags", "smallest"
        own = {name: getattr(self, name) for name in names}
        images = {f"the images' {k}": self.images[k] for k in ("layout", "item", "dtype")}
        return {**own, **images, **self.model.get("settings", {})}


def sha256(arrays: Iterable[HostArray]) -> str:
    """Hash the arrays' values, end to end, in C order."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _as_json(value: Any) -> Any:
    def plain(other: Any) -> Any:
        return other.tolist() if isinstance(other, np.ndarray | np.generic) else repr(other)

    return json.loads(json.dumps(value, default=plain))


def _traits(model: CountedModel) -> dict[str, Any]:
    traits = model.traits
    facts = {
        "output_kind": traits.reader.kind,
        "first_class": traits.reader.first,
        "search_reads": traits.search_reads,
        "rows_interact": traits.rows_interact,
    }
    if not model.connection.opaque:
        return facts
    logits = np.array([traits.reader.logits(answer) for answer in traits.answers], float)
    if traits.reader.kind is OutputKind.DECISION:  # the first few classes would show nearly nothing
        logits = logits.argmax(axis=2)[..., None].astype(float)
    draws = np.nan_to_num(logits[..., :_PROBE_CLASSES])
    draws[np.abs(draws) > 1e9] = 0  # masked classes
    noise = math.sqrt(draws.var(axis=0).mean())
    return {**facts, "probe_scores": draws.mean(axis=0).tolist(), "probe_noise": noise}


def _other_answers(then: Setup, now: Setup) -> bool:
    """A model that has no file to hash is known by its scores on the probes."""
    if "probe_scores" not in then.model or "probe_scores" not in now.model:
        return False
    old, new = (np.array(setup.model["probe_scores"]) for setup in (then, now))
    if then.classes != now.classes or old.shape != new.shape:
        return True
    allowed = 2e-3 * old.std() + 3 * max(then.model["probe_noise"], now.model["probe_noise"])
    same_probes = then.sha256["images"] == now.sha256["images"]
    return same_probes and math.sqrt(((old - new) ** 2).mean()) > allowed
