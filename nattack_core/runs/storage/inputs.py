"""A run keeps a copy and a hash of each input. The images, being large, are handled apart."""

from __future__ import annotations

import hashlib
import io
import json
from collections.abc import Iterator

import numpy as np

from nattack_core.engine.job import Job
from nattack_core.querying.problem import Problem
from nattack_core.runs.setup import sha256

FILES = {
    "labels": "labels.npy",
    "targets": "targets.npy",
    "prior": "prior.npz",
    "init": "init.onnx",
    "mask": "mask.npy",
}


def given_inputs(problem: Problem, job: Job) -> Iterator[tuple[str, str, bytes]]:
    """Yield the name, the hash and the file's content of each input that was given."""
    arrays = {name: numbers.astype(np.int64) for name, numbers in problem.goal.given().items()}
    if window := job.region.window:
        arrays["mask"] = window.mask
    for name, values in arrays.items():
        np.save(file := io.BytesIO(), values)
        yield name, sha256([values]), file.getvalue()
    if job.prior is not None:
        job.prior.write(file := io.BytesIO())
        yield (
            "prior",
            sha256(job.prior.tables[k] for k in sorted(job.prior.tables)),
            file.getvalue(),
        )
    if job.init is not None:
        yield "init", hashlib.sha256(job.init.graph).hexdigest(), job.init.graph


def surrogates_sha256(problem: Problem) -> str:
    """Hash each surrogate's files and settings, in order. Like the model, they are not copied."""
    facts = [[each.source.sha256(), each.source.settings] for each in problem.surrogates]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
