"""The settings that define a run, as they are stored, and whether two runs are the same."""

from __future__ import annotations

import dataclasses
import hashlib
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nattack_core.adapters.data.layout import Layout
from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.engine.job import Job
from nattack_core.kernels.device import HostArray
from nattack_core.querying.problem import Problem
from nattack_core.threat.region import Region

_PROBE_CLASSES = 16


@dataclass
class Setup:
    """docs/runs.md describes each field. The hashes are filled in only for a run that is saved."""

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
    sha256: dict[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, problem: Problem, job: Job, balls: Sequence[Region]) -> Setup:
        images, numbers, strategy = problem.images, problem.classes.numbers, job.strategy
        defaults = {
            f.name: f.default for f in getattr(strategy, "__dataclass_fields__", {}).values()
        }
        changed = {
            k: v for k, v in vars(strategy).items() if _as_json(v) != _as_json(defaults.get(k, ...))
        }
        return cls(
            eps=[ball.requested for ball in balls],
            effective_eps=[ball.radius for ball in balls],
            norm=job.ball.norm,
            strategy={"name": strategy.name, "settings": _as_json(changed)},
            seed=job.seed,
            reject_class=None if problem.reject is None else int(numbers[problem.reject]),
            classes=numbers.tolist(),
            labelled=problem.labelled,
            targeted=problem.targeted,
            images={
                "count": len(images),
                "layout": images.layout.name,
                "item": list(images.layout.item),
                "shape": list(images.shape),
                "dtype": images.dtype.name,
            },
            model=_model(problem),
        )

    @property
    def layout(self) -> Layout:
        return Layout(self.images["layout"], self.images["count"], tuple(self.images["item"]))

    def differences(self, given: Setup) -> Iterator[str]:
        """How `given` departs from this run, in words."""
        if self.sha256.get("model") != given.sha256.get("model") or _other_callable(self, given):
            yield "the model is another"
        for name in ("images", "labels", "targets", "prior", "init"):
            if self.sha256.get(name) != given.sha256.get(name):
                yield f"the {name} {'differ' if name.endswith('s') else 'differs'}"
        then, now = (
            {
                **{
                    k: getattr(setup, k)
                    for k in ("eps", "norm", "strategy", "seed", "reject_class")
                },
                **{f"the images' {k}": setup.images[k] for k in ("layout", "item", "dtype")},
                **setup.model.get("settings", {}),
            }
            for setup in (self, given)
        )
        for name in (name for name in then if name in now and then[name] != now[name]):
            yield f"{name} is {now[name]}, not {then[name]}"


def sha256(arrays: Iterable[HostArray]) -> str:
    """Of the arrays' values, end to end, in C order."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _as_json(value: Any) -> Any:
    def plain(other: Any) -> Any:
        return other.tolist() if isinstance(other, np.ndarray | np.generic) else repr(other)

    return json.loads(json.dumps(value, default=plain))


def _model(problem: Problem) -> dict[str, Any]:
    model, oracle = problem.model, problem.oracle
    facts = {
        "output_kind": oracle.kind,
        "search_reads": oracle.reads,
        "rows_interact": oracle.rows_interact,
    }
    if isinstance(model, OnnxModel):
        return {"path": str(model.path), "settings": model.settings, **facts}
    assert oracle.probe_scores is not None
    draws = np.nan_to_num(oracle.probe_scores[..., :_PROBE_CLASSES].astype(float))
    draws[np.abs(draws) > 1e9] = 0  # masked classes
    return {
        "callable": getattr(model, "__qualname__", type(model).__qualname__),
        "probe_scores": draws.mean(axis=0).tolist(),
        "probe_noise": math.sqrt(draws.var(axis=0).mean()),
        **facts,
    }


def _other_callable(then: Setup, now: Setup) -> bool:
    """A callable has no file to hash, so it is known by its scores on the probes."""
    if "callable" not in then.model or "callable" not in now.model:
        return False
    old, new = (np.array(setup.model["probe_scores"]) for setup in (then, now))
    if then.classes != now.classes:
        return True
    allowed = 2e-3 * old.std() + 3 * max(then.model["probe_noise"], now.model["probe_noise"])
    same_probes = then.sha256["images"] == now.sha256["images"]
    return same_probes and math.sqrt(((old - new) ** 2).mean()) > allowed
