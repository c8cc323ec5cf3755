"""Saved examples are replayed against other models (Li et al., section 3.3)."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from nattack_core.adapters.data.images import to_pixels
from nattack_core.errors import InputError
from nattack_core.kernels.device import CPU, HostArray
from nattack_core.querying import majority
from nattack_core.querying.preprocessing import require_best_preprocessing
from nattack_core.querying.problem import Problem, build_problem
from nattack_core.request import Request
from nattack_core.results.status import Status
from nattack_core.runs.setup import Setup
from nattack_core.runs.storage.folder import Folder


@dataclass(frozen=True)
class Transfer:
    """The counts are (sources, targets). An example is tried if the target gets its clean image right."""

    sources: list[str]
    targets: list[str]
    fooled: HostArray
    tried: HostArray

    @property
    def rates(self) -> HostArray:
        return np.asarray(self.fooled / np.where(self.tried, self.tried, np.nan))


def transfer(
    runs: Sequence[str | os.PathLike[str]],
    models: Mapping[str, Any],
    device: str = "auto",
    trust_preprocessing: bool = False,
) -> Transfer:
    """The targets are the model of each run, then `models` by name."""
    folders = {str(run): Folder.finished(run) for run in runs}
    targets: dict[str, tuple[Any, Setup | None]] = {
        name: (saved.model.open(None), saved.setup)
        for name, saved in folders.items()
        if saved.model.at_hand or (saved.model.arguments and not models)
    }
    targets |= {name: (model, None) for name, model in models.items()}
    if not targets:
        raise InputError("these runs attacked callables; name an ONNX file to replay them against")
    counts = np.zeros((2, len(folders), len(targets)), np.int64)
    for row, (source, saved) in enumerate(folders.items()):
        for column, (target, (model, own)) in enumerate(targets.items()):
            try:
                counts[:, row, column] = _replay(saved, model, own, device, trust_preprocessing)
            except InputError as error:
                raise InputError(
                    f"{source} cannot be replayed against {target}: {error}"
                ) from error
    return Transfer(list(folders), list(targets), *counts)


def _replay(
    saved: Folder, model: Any, own: Setup | None, device: str, trusted: bool
) -> tuple[int, int]:
    """`own` is the setup of the run that attacked this model, if one did."""
    records, read = saved.state.table(0), own or saved.setup
    options: dict[str, Any] = {**saved.given, "labels": records["label"]}
    options |= {"reject_class": own and own.reject_class, "threshold": read.threshold}
    options["returns"] = read.returns if own or read.tags else "auto"
    problem = build_problem(Request(model, saved.images, **options, device=device))
    fooled = tried = 0
    with problem.device.activate():
        if not (trusted or (own and own.trust_preprocessing)):
            require_best_preprocessing(problem, always=own is None and saved.setup.labelled)
        for images in saved.images.chunks(np.flatnonzero(records["status"] == Status.BROKEN)):
            images = images[outcomes(problem, images, saved.images.read(images, CPU), clean=True)]
            if len(images):
                tried += len(images)
                fooled += int(outcomes(problem, images, saved.files.read(0, images)).sum())
    return fooled, tried


def outcomes(
    problem: Problem, images: HostArray, rows: HostArray, *, clean: bool = False
) -> HostArray:
    """Say whether each NCHW row fools the model, or if `clean` is right, by majority where it is random."""
    pixels = to_pixels(problem.device.put(rows))

    def draw(cases: HostArray) -> HostArray:
        scores = problem.model.judge(pixels[problem.device.put(cases)])
        if clean:
            return np.asarray(problem.goal.standing(scores, images[cases]) > 0)
        return problem.goal.margins(scores, images[cases]) < 0

    if problem.model.traits.randomised:
        return majority.decide(draw, np.full(len(rows), majority.MOST_DRAWS))[0] > 0
    return draw(np.arange(len(rows)))
