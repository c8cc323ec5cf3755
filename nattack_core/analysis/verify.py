"""A saved run's claims are checked from its files alone. No search, projection or verdict code is used."""

from __future__ import annotations

import json
import math
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from nattack_core.adapters.models.base import Model, OtherModelError
from nattack_core.analysis.claims import ROUNDING, Claims, TagClaims
from nattack_core.errors import InputError
from nattack_core.kernels.device import CPU, HostArray
from nattack_core.querying import majority
from nattack_core.results.status import OPEN, Status
from nattack_core.runs.setup import sha256
from nattack_core.runs.storage import folder, table
from nattack_core.runs.storage.folder import Folder
from nattack_core.runs.versions import versions


@dataclass
class Verification:
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    images: int = 0
    examples: int = 0

    @property
    def ok(self) -> bool:
        return not self.problems

    def __bool__(self) -> bool:
        return self.ok


def verify_run(run_dir: str | os.PathLike[str], model: Any = None) -> Verification:
    """Check a run. `model` is the ONNX file if it has moved, or the callable for a run on one."""
    found = Verification()
    try:
        saved = Folder.finished(run_dir)
    except folder.DamageError as error:
        return Verification([str(error)])
    try:
        opened = saved.model.open(model)
    except OtherModelError as error:
        return Verification([str(error)])
    try:
        checker = _Checker(saved, opened, found)
        found.problems += checker.inputs()
        for level in range(len(saved.setup.eps)):
            found.problems += checker.verdicts(level)
        found.problems += checker.summaries()
    except InputError as error:
        found.problems.append(str(error))
    return found


class _Checker:
    """Each public method yields what it finds wrong."""

    def __init__(self, saved: Folder, model: Model, found: Verification) -> None:
        self.saved, self.setup, self.found = saved, saved.setup, found
        kind = TagClaims if saved.setup.tags else Claims
        self.claims = kind(saved.setup, model, saved.given.get("targets"))
        here = versions()
        self.same_software = saved.state.devices == ["cpu"] and all(
            sitting["versions"].get(name) == here.get(name)
            for sitting in saved.sittings
            for name in ("system", "processor", "onnxruntime")
        )

    def inputs(self) -> Iterator[str]:
        images, labels = self.saved.images, self.saved.given.get("labels")
        if folder.file_sha256(self.saved.path / folder.SETUP) != self.saved.hashes.get(
            folder.SETUP
        ):
            yield f"{folder.SETUP} has been altered: its SHA-256 differs"
        given = {name: [values] for name, values in self.saved.given.items()}
        if self.saved.mask is not None:
            given["mask"] = [self.saved.mask]
        for name, arrays in {"images": map(images.fetch, images.chunks()), **given}.items():
            if sha256(arrays) != self.setup.sha256[name]:
                yield f"{name}.npy has been altered: its SHA-256 differs"
        if labels is not None and not np.array_equal(labels, self.saved.state.records[0]["label"]):
            yield "the journal's labels are not those of labels.npy"
        for requested, effective in zip(self.setup.eps, self.setup.effective_eps, strict=True):
            if effective > requested * (1 + 2e-7):  # a float32 radius may round down
                yield f"the effective radius {effective:g} exceeds the requested {requested:g}"

    def verdicts(self, level: int) -> Iterator[str]:
        state = self.saved.state
        searched = state.records[level]["status"] != OPEN
        records = state.table(level)[searched | state.broken(level)]
        status, queries = records["status"], records["queries"]
        spent = (queries >= state.budget) | (not self.setup.by_queries)
        labelled = self.setup.tags or np.isin(records["label"], self.setup.classes)
        attacked = np.isin(status, (Status.BROKEN, Status.NOT_BROKEN))
        known = np.isin(status, list(Status))
        for wrong, claim in (
            (~known | np.logical_not(labelled), "has an unknown status or label"),
            (queries > state.budget, "has more queries than the budget"),
            (
                (status == Status.NOT_BROKEN) & ~spent,
                "was given up within its budget",
            ),
            (
                (status == Status.NOT_BROKEN) & (records["distance"] > 0),
                "has an example but is not broken",
            ),
            (
                (status != Status.INCONCLUSIVE) & (attacked != records["clean_correct"]),
                "contradicts itself",
            ),
        ):
            yield from (f"image {image} {claim}" for image in records["image"][wrong])
        if level == 0:
            self.found.images = len(records)
            judged = records[(status != Status.INCONCLUSIVE) | records["clean_correct"]]
            for chunk in self.saved.images.chunks(np.arange(len(judged))):
                yield from self._clean(judged[chunk])
        broken = records[status == Status.BROKEN]
        for chunk in self.saved.images.chunks(np.arange(len(broken))):
            yield from self._examples(level, broken[chunk])

    def _clean(self, records: HostArray) -> Iterator[str]:
        def lead(scores: HostArray, cases: HostArray) -> HostArray:
            right = self.claims.right(scores, records[cases])
            return np.where(records["clean_correct"][cases], right, -right)

        for record in records[self._refuted(self.saved.images.read(records["image"], CPU), lead)]:
            claim = "right" if record["clean_correct"] else "wrong"
            yield f"the model is not {claim} on clean image {record['image']}, as the run claims"

    def _examples(self, level: int, records: HostArray) -> Iterator[str]:
        saved, setup, images = self.saved, self.setup, records["image"]
        names = np.array([saved.files.name(level, image) for image in images.tolist()])
        for name in names.tolist():
            if folder.file_sha256(saved.path / name) != saved.hashes.get(name, ""):
                yield f"{name} is missing or has been altered: its SHA-256 differs"
        rows, top = saved.files.read(level, images), 255 if setup.images["dtype"] == "uint8" else 1
        self.found.examples += len(rows)
        values = rows.reshape(len(rows), -1).astype(np.float64)
        moves = values - saved.images.read(images, CPU).reshape(values.shape)
        distances = np.linalg.norm(moves, math.inf if setup.norm == "linf" else 2, axis=1) / top

        strayed = np.zeros(len(rows), bool)
        if (mask := saved.mask) is not None:
            changed = moves.reshape(rows.shape).any(axis=1)
            strayed = (changed & ~mask[images % len(mask)]).any(axis=(1, 2))

        def lead(scores: HostArray, cases: HostArray) -> HostArray:
            return self.claims.fooled(scores, records[cases], saved.state.randomised)

        for wrong, fault in (
            (~((values >= 0) & (values <= top)).all(axis=1), "has values outside the pixel range"),
            (~(distances <= setup.effective_eps[level]), "lies outside the radius"),
            (strayed, "changes pixels outside the mask"),
            (
                ~np.isclose(distances, records["distance"], 1e-9, 0),
                "is not at the recorded distance",
            ),
            (self._refuted(rows, lead), "does not fool the model as the run claims"),
        ):
            yield from (f"{name} {fault}" for name in names[wrong])

    def _refuted(
        self, rows: HostArray, lead: Callable[[HostArray, HostArray], HostArray]
    ) -> HostArray:
        """`lead` turns the scores of some cases into how far each claim holds, which must be above 0."""
        if self.saved.state.randomised:
            # Each image has at most one claim for each radius, and one for the clean image.
            claims = self.setup.layout.count * (1 + len(self.setup.eps))
            side = majority.audit(
                lambda cases: lead(self.claims.scores(rows[cases]), cases) > 0, len(rows), claims
            )
            if unsure := (side == 0).sum():
                self.found.notes.append(f"{unsure} claims were too close to confirm or to refute")
            return side < 0
        scores = self.claims.scores(rows)
        leads = lead(scores, np.arange(len(rows)))
        failed: HostArray = ~(leads > 0)
        if not self.same_software:
            if (ties := failed & (leads > -ROUNDING * self.claims.sizes(scores))).any():
                self.found.notes.append(
                    f"{ties.sum()} claims are ties here, within the rounding of another machine"
                )
            failed &= ~ties
        return failed

    def summaries(self) -> Iterator[str]:
        saved, result = self.saved, self.saved.result()
        if saved.state.rows_sent < saved.state.records["queries"].sum():
            yield "total_queries is less than the sum of the images' queries"
        stored = folder.read_json(saved.path / folder.SUMMARY)
        counted = json.loads(json.dumps(result.summary()))
        for name in stored.keys() | {"images", "broken", "robust_accuracy", "total_queries"}:
            if stored.get(name) != counted.get(name):
                yield f"{folder.SUMMARY} gives {name} as {stored.get(name)}, not {counted.get(name)}"
        yield from table.differences(saved)
        page = saved.path / folder.REPORT
        altered = page.exists() and folder.file_sha256(page) != saved.hashes.get(folder.REPORT)
        if altered and page.read_bytes() != saved.page(result):
            yield f"{folder.REPORT} has been altered; nattack report writes it afresh"
