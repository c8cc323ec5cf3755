"""A run directory is read here. docs/run-format.md describes the format."""

from __future__ import annotations

import functools
import hashlib
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.data.array_files import RowFile, read_array
from nattack_core.adapters.data.images import Images
from nattack_core.adapters.models.base import StoredModel
from nattack_core.adapters.models.kinds import stored_model
from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import HostArray
from nattack_core.results.record import Findings, from_lists
from nattack_core.results.result import Result
from nattack_core.runs.examples import Examples
from nattack_core.runs.executor import Delivery
from nattack_core.runs.outcome import outcome
from nattack_core.runs.setup import Setup
from nattack_core.runs.state import RunState
from nattack_core.runs.storage.example_files import ExampleFiles
from nattack_core.runs.storage.inputs import FILES
from nattack_core.runs.storage.journal import Journal
from nattack_core.runs.storage.provenance import inputs_in_words, provenance, repeating, verifying
from nattack_core.strategies.starts.prior import Prior

FORMAT = 1
SETUP, JOURNAL, PRIOR, NAMES = "run.json", "journal.jsonl", "prior.npz", "files.json"
TABLE, SUMMARY, REPORT = "results.csv", "summary.json", "report.html"
_MALFORMED = (AttributeError, IndexError, KeyError, TypeError, ValueError)


class DamageError(InputError):
    """A run's own files are not as they were written."""


def load_run(run_dir: str | os.PathLike[str]) -> Result:
    """Return the Result of the finished run in this directory."""
    return Folder.finished(run_dir).result()


def file_sha256(path: Path) -> str | None:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else None


class Folder:
    """A folder is a run directory whose journal has been replayed into `state`."""

    def __init__(self, path: str | os.PathLike[str], *, to_last_end: bool = False) -> None:
        self.path = Path(path)
        self.setup = read_setup(self.path)
        self.journal = Journal(self.path / JOURNAL)
        self.sittings: list[dict[str, Any]] = []  # each start or resumption
        self.hashes: dict[str, str] = {}  # by file name
        self.ended = self.ever_ended = False
        try:
            events = list(self.journal.read())
            self.state, self.files = RunState(self.setup), ExampleFiles(self.path, self.setup)
            ends = [at for at, event in enumerate(events) if event["event"] == "end"]
            self._replay(events[: ends[-1] + 1] if to_last_end and ends else events)
        except _MALFORMED as error:
            raise DamageError(
                f"the run in {path} is damaged ({one_line(error)}); restore it"
            ) from error

    @classmethod
    def finished(cls, path: str | os.PathLike[str]) -> Folder:
        """Return the run as it stood when it last ended; a larger budget may have been begun since."""
        folder = cls(path, to_last_end=True)
        left, count = folder.state.unfinished, folder.setup.layout.count
        if folder.ended and left:
            raise DamageError(
                f"the run in {path} is damaged (it ends with {left} images undecided); restore it"
            )
        if not folder.ended:
            raise InputError(
                f"the run in {path} is unfinished, with {left} of {count} "
                "images to go; repeat its command to resume it"
            )
        return folder

    def note(self, event: dict[str, Any]) -> None:
        """Keep what an event says about the directory, as against the state."""
        self.ended = event["event"] == "end"
        self.ever_ended |= self.ended
        self.hashes.update(event.get("sha256", {}))
        if event["event"] == "begin":
            self.sittings.append(event)

    def _replay(self, events: Iterable[dict[str, Any]]) -> None:
        for event in events:
            self.note(event)
            if event["event"] == "begin":
                search = event["max_queries"], event["strategy"], event["randomised"]
                self.state.begin(*search, event.get("gradients", False))
            elif event["event"] == "backward":
                self.state.note_check_failure(event["failure"])
            elif event["event"] == "end":
                self.state.fail_under = event.get("fail_under")
            elif event["event"] == "found":
                records = from_lists(event["records"], self.setup.label_shape)
                delivery = Delivery(Findings(records, []), event["queries"], event["device"])
                delivery.check = event.get("check", False)
                if "pilot_cut" in event and (path := self.prior_path(event["level"])).is_file():
                    delivery.prior = Prior.load(path)
                    delivery.pilot_cut = event["pilot_cut"]
                self.state.enter(event["level"], delivery)

    @functools.cached_property
    def images(self) -> Images:
        """Return the clean images, as the model saw them."""
        facts, file = self.setup.images, self.path / "images.npy"
        rows, names = RowFile.of_npy(file), self.path / NAMES
        return Images(
            self.setup.layout,
            np.dtype(facts["dtype"]),
            rows.__getitem__,
            tuple(facts["shape"]),
            names=read_json(names) if names.exists() else None,
            path=file,
        )

    def prior_path(self, level: int) -> Path:
        return self.path / (f"prior-{level}.npz" if level else PRIOR)

    @functools.cached_property
    def given(self) -> dict[str, HostArray]:
        """Return the labels and the targets, as far as they were given."""
        names = self.setup.sha256.keys() & {"labels", "targets"}
        return {name: np.array(read_array(self.path / FILES[name], name)) for name in names}

    @functools.cached_property
    def mask(self) -> HostArray | None:
        masked = "mask" in self.setup.sha256
        return np.array(read_array(self.path / FILES["mask"], "masks")) if masked else None

    @functools.cached_property
    def model(self) -> StoredModel:
        return stored_model(self.setup.model, self.path, self.setup.sha256.get("model"))

    def examples(self, images: Images) -> list[Examples]:
        levels = range(len(self.setup.eps))
        return [Examples(images, functools.partial(self.files.read, level)) for level in levels]

    def result(self) -> Result:
        prior = Prior.load(self.path / PRIOR) if "prior" in self.setup.sha256 else None
        names, examples = self.sittings[-1]["class_names"], self.examples(self.images)
        return outcome(self.state, self.images, examples, self.given, names, prior)

    def page(self, result: Result) -> bytes:
        """Return the content of report.html."""
        from nattack_core.report.page import render_report

        facts = provenance(self.setup, self.model, self.sittings)
        command = repeating(self.setup, self.model, result)
        page = render_report(
            result, facts, inputs_in_words(self.setup, self.model), verifying(self.model), command
        )
        return page.encode("utf-8", "backslashreplace")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise DamageError(f"cannot read {path} ({one_line(error)}); restore the file") from error


def read_setup(folder: Path) -> Setup:
    stored = read_json(folder / SETUP) if (folder / SETUP).is_file() else None
    if not isinstance(stored, dict) or "nattack_run" not in stored:
        raise InputError(f"{folder} is not a run directory; name one that --out or run_dir made")
    if (version := stored.pop("nattack_run")) != FORMAT:
        raise InputError(
            f"the run in {folder} has format {version!r}, and this version reads {FORMAT}; upgrade"
        )
    try:
        return Setup(**stored)
    except TypeError as error:
        raise DamageError(f"{folder / SETUP} is damaged ({one_line(error)}); restore it") from error
