"""From a finished book to its Result."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from nattack_core.adapters.images import Images
from nattack_core.kernels.device import CPU, HostArray
from nattack_core.prior import Prior
from nattack_core.result import Result, Samples
from nattack_core.runs.book import Book
from nattack_core.runs.examples import Examples

_SAMPLES, _SAMPLE_VALUES = 12, 2**21


def outcome(
    book: Book,
    images: Images,
    examples: Sequence[Examples],
    targets: HostArray | None,
    class_names: Sequence[str] | None,
    given_prior: Prior | None,
) -> Result:
    setup, results = book.setup, []
    for level, kept in enumerate(examples):
        table, prior = book.table(level), given_prior or book.prior(level)
        columns: dict[str, Any] = {
            name: table[name].copy() for name in table.dtype.names or () if name != "image"
        }
        result = Result(
            labels=columns.pop("label"),
            **columns,
            _adversarial=kept.finish(table["status"] == "broken"),
            samples=_samples(table, images, kept),
            targets=targets,
            names=images.names,
            class_names=dict(zip(setup.classes, class_names, strict=True)) if class_names else None,
            total_queries=book.rows_sent,
            norm=setup.norm,
            eps=setup.eps[level],
            effective_eps=setup.effective_eps[level],
            strategy=book.strategy,
            max_queries=book.budget,
            seed=setup.seed,
            device=", ".join(book.devices),
            scores=setup.model["search_reads"],
            randomised=book.randomised,
            labelled=setup.labelled,
            prior=prior and prior.final(),
        )
        results.append(result)
    return dataclasses.replace(results[0], smaller=tuple(results[:0:-1]))


def _samples(table: HostArray, images: Images, examples: Examples) -> Samples | None:
    """The first example of each class, then further ones."""
    broken = np.flatnonzero(table["status"] == "broken")
    if not len(broken):
        return None
    later = np.ones(len(broken), bool)
    later[np.unique(table["label"][broken], return_index=True)[1]] = False
    count = np.clip(_SAMPLE_VALUES // math.prod(images.layout.item), 1, _SAMPLES)
    chosen = np.sort(broken[later.argsort(kind="stable")[:count]])
    return Samples(chosen, images.read(chosen, CPU), examples.rows(chosen))
