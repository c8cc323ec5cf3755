"""A finished state is turned into a Result."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nattack_core.adapters.data.images import Images
from nattack_core.kernels.device import CPU, HostArray
from nattack_core.report.printable import PrintableResult
from nattack_core.results.record import COLUMNS
from nattack_core.results.result import Result, Samples
from nattack_core.results.status import Status
from nattack_core.runs.examples import Examples
from nattack_core.runs.state import RunState
from nattack_core.strategies.starts.prior import Prior

_SAMPLES, _SAMPLE_VALUES = 12, 2**21


def outcome(
    state: RunState,
    images: Images,
    examples: Sequence[Examples],
    given: Mapping[str, HostArray],
    class_names: Sequence[str] | None,
    given_prior: Prior | None,
) -> Result:
    setup, check, results = state.setup, state.gradient_check(), []
    for level, kept in enumerate(examples):
        table, prior = state.table(level), given_prior or state.prior(level)
        columns: dict[str, Any] = {name: table[name].copy() for name in COLUMNS}
        result = PrintableResult(
            labels=table["label"].copy(),
            **columns,
            _adversarial=kept.finish(table["status"] == Status.BROKEN),
            samples=_samples(table, images, kept),
            targets=given.get("targets"),
            names=images.names,
            class_names=dict(zip(setup.classes, class_names, strict=True)) if class_names else None,
            total_queries=state.rows_sent,
            norm=setup.norm,
            eps=setup.eps[level],
            effective_eps=setup.effective_eps[level],
            strategy=state.strategy,
            max_queries=state.budget,
            seed=setup.seed,
            device=", ".join(state.devices),
            scores=setup.model["search_reads"],
            randomised=state.randomised,
            labelled=setup.labelled,
            prior=prior and prior.final(),
            black_box_status=state.searched(level)["status"] if setup.by_queries else None,
            found_by=state.found_by(level),
            smallest=setup.smallest,
            mask_pixels=setup.mask_pixels,
            gradient_check=check,
            surrogates=tuple(each["path"] for each in setup.surrogates),
            fail_under=None if level else state.fail_under,
        )
        results.append(result)
    return dataclasses.replace(results[0], smaller=tuple(results[:0:-1]))


def _samples(table: HostArray, images: Images, examples: Examples) -> Samples | None:
    """Choose the first example of each class, then further ones."""
    broken = np.flatnonzero(table["status"] == Status.BROKEN)
    if not len(broken):
        return None
    later = np.ones(len(broken), bool)
    later[np.unique(table["label"][broken], axis=0, return_index=True)[1]] = False
    count = np.clip(_SAMPLE_VALUES // math.prod(images.layout.item), 1, _SAMPLES)
    chosen = np.sort(broken[later.argsort(kind="stable")[:count]])
    return Samples(chosen, images.read(chosen, CPU), examples.rows(chosen))
