"""A run directory is written in such a way that a crash at any moment loses no saved result."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import datetime
import hashlib
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, override

import numpy as np

from nattack_core.adapters.data.array_files import write_rows
from nattack_core.engine.job import Job
from nattack_core.errors import InputError
from nattack_core.kernels.device import to_host
from nattack_core.querying.problem import Problem
from nattack_core.results.record import to_lists
from nattack_core.results.result import Result
from nattack_core.results.status import OPEN, Status
from nattack_core.runs.executor import Delivery
from nattack_core.runs.setup import Setup
from nattack_core.runs.state import RunState
from nattack_core.runs.storage import example_files, folder, table
from nattack_core.runs.storage.disk import claimed, holds_run, replacing, writing
from nattack_core.runs.storage.folder import Folder
from nattack_core.runs.storage.inputs import FILES, given_inputs, surrogates_sha256
from nattack_core.runs.versions import versions

_TABLE_SHARE = 0.002  # of the time, at most, for keeping results.csv up to date


@contextlib.contextmanager
def opened(
    run_dir: str | os.PathLike[str], problem: Problem, job: Job, setup: Setup
) -> Iterator[SavedRunState]:
    """Start a run, or take up the one that is there if it is the same."""
    with claimed(run_dir) as path:
        state = _open(path, problem, job, setup)
        try:
            yield state
        finally:
            state.refresh_table()


def _open(path: Path, problem: Problem, job: Job, setup: Setup) -> SavedRunState:
    images, inputs = problem.images, list(given_inputs(problem, job))
    hashes = {name: digest for name, digest, _ in inputs}
    if of_model := problem.model.source.sha256():
        hashes["model"] = of_model
    if problem.surrogates:
        hashes["surrogates"] = surrogates_sha256(problem)
    digest = hashlib.sha256()

    def hashed_chunks() -> Iterator[Any]:
        for chunk in images.chunks():
            items = np.ascontiguousarray(to_host(images.fetch(chunk)), images.dtype)
            digest.update(items.data)
            yield items

    # One pass over the images hashes them and, unless they are saved already, copies them.
    with contextlib.ExitStack() as stack:
        if (path / "images.npy").exists():
            collections.deque(hashed_chunks(), maxlen=0)
        else:
            file = stack.enter_context(replacing(path / "images.npy"))
            write_rows(file, (len(images), *images.layout.item), images.dtype, hashed_chunks())
        setup = dataclasses.replace(setup, sha256={**hashes, "images": digest.hexdigest()})
        if not holds_run(path):
            _write_json(
                path / folder.SETUP, {"nattack_run": folder.FORMAT, **dataclasses.asdict(setup)}
            )
        saved = Folder(path)
        _require_same(saved, setup, job.budget)

    if not saved.sittings:
        for name, _, content in inputs:
            with replacing(path / FILES[name]) as file:
                file.write(content)
        if images.names is not None:
            _write_json(path / folder.NAMES, images.names)
    if images.path is not None:  # the copy is quicker to read, and cannot change
        problem.images = dataclasses.replace(images, fetch=saved.images.fetch)
    return SavedRunState(saved, problem)


def _require_same(saved: Folder, setup: Setup, budget: int) -> None:
    changes = list(saved.setup.differences(setup))
    if budget < saved.state.budget:
        changes.append(f"max_queries is {budget}, under its {saved.state.budget}")
    elif setup.smallest and budget > saved.state.budget > 0:
        changes.append(
            f"max_queries is {budget}, and a search for the smallest keeps its {saved.state.budget}"
        )
    if changes:
        raise InputError(
            f"this is not the run in {saved.path} ({'; '.join(changes)}), and nothing is "
            "overwritten; repeat that run's settings, or name a new folder"
        )


def _write_json(path: Path, value: Any) -> None:
    with replacing(path) as file:
        file.write(json.dumps(value, indent=1).encode() + b"\n")


class SavedRunState(RunState):
    """Every change of this state reaches the journal first."""

    def __init__(self, saved: Folder, problem: Problem) -> None:
        vars(self).update(vars(saved.state))
        self.folder, saved.state = saved, self
        self._class_names = problem.goal.classes.names and list(problem.goal.classes.names)
        self._table_due = 0.0
        # Examples are not flushed one by one, so a power cut may have lost the latest.
        for level, image in self._examples():
            name = saved.files.name(level, image)
            if folder.file_sha256(saved.path / name) != saved.hashes.get(name):
                self.checks["status"][level, image] = OPEN
                if self.records["status"][level, image] == Status.BROKEN:
                    self.records["status"][level, image] = OPEN
        self._ended_under = self.fail_under

    def _examples(self) -> list[list[int]]:
        """Return the level and the image of each example."""
        return list(np.argwhere([self.broken(k) for k in range(len(self.records))]).tolist())

    def _append(self, event: dict[str, Any]) -> None:
        with writing(self.folder.path):
            self.folder.journal.append(event)
        self.folder.note(event)

    @override
    def begin(self, budget: int, strategy: str, randomised: bool, checking: bool) -> None:
        before = self.budget, self.randomised, self.checking
        if (budget, randomised, checking) != before or self.unfinished:
            self._append({
                "event": "begin",
                "time": datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds"),
                "max_queries": budget, "strategy": strategy, "randomised": randomised,
                "gradients": checking, "class_names": self._class_names, "versions": versions(),
            })  # fmt: skip
        super().begin(budget, strategy, randomised, checking)

    @override
    def note_check_failure(self, failure: str | None) -> None:
        if failure != self.check_failure:
            self._append({"event": "backward", "failure": failure})
        super().note_check_failure(failure)

    @override
    def enter(self, level: int, delivery: Delivery) -> None:
        path, files, records = self.folder.path, self.folder.files, delivery.findings.records
        event = {"event": "found", "level": level, "queries": delivery.rows_sent}
        event |= {"device": delivery.device, "records": to_lists(records), "sha256": (hashes := {})}
        if delivery.check:
            event["check"] = True
        with writing(path):
            (path / example_files.FOLDER).mkdir(exist_ok=True)
            for images, rows in delivery.findings.examples:
                for image, row in zip(images.tolist(), to_host(rows), strict=True):
                    name, content = files.name(level, image), files.encode(row)
                    (path / name).write_bytes(content)
                    hashes[name] = hashlib.sha256(content).hexdigest()
        if delivery.prior is not None:
            with replacing(self.folder.prior_path(level)) as file:
                delivery.prior.write(file)
            event["pilot_cut"] = delivery.pilot_cut
        self._append(event)
        super().enter(level, delivery)
        if len(records) and time.monotonic() > self._table_due:
            self.refresh_table()

    def refresh_table(self) -> None:
        """Show the progress of a first sitting. A spreadsheet may hold the file, which is no fault."""
        start = time.monotonic()
        if self.folder.sittings and not self.folder.ever_ended:
            with contextlib.suppress(OSError):
                self._write_table()
        self._table_due = start + (time.monotonic() - start) / _TABLE_SHARE

    def _write_table(self) -> None:
        with replacing(self.folder.path / folder.TABLE) as file:
            table.write(file, self.folder)

    @override
    def end(self, result: Result) -> None:
        """Write the files that people read. Repeating a finished run restores only missing ones."""
        saved, path = self.folder, self.folder.path
        if (
            saved.ended
            and self.fail_under == self._ended_under
            and all((path / n).exists() for n in (folder.TABLE, folder.SUMMARY, folder.REPORT))
        ):
            return
        wanted = {saved.files.name(level, image) for level, image in self._examples()}
        for name in os.listdir(path / example_files.FOLDER):  # left by a crash, or a voided verdict
            relative = f"{example_files.FOLDER}/{name}"
            if relative not in wanted and re.fullmatch(example_files.PATTERN, name):
                (path / relative).unlink()
        self._write_table()
        _write_json(path / folder.SUMMARY, result.summary())
        write_report(saved, result)
        hashes = {name: folder.file_sha256(path / name) for name in (folder.SETUP, folder.REPORT)}
        self._append({"event": "end", "sha256": hashes, "fail_under": self.fail_under})


def write_report(saved: Folder, result: Result) -> Path:
    with replacing(saved.path / folder.REPORT) as file:
        file.write(saved.page(result))
    return saved.path / folder.REPORT
