"""A prior is what a pilot learned about a model. A later attack on it can start from there."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import numpy as np

from nattack_core.adapters.data.array_files import read_archive
from nattack_core.errors import InputError
from nattack_core.kernels.device import HostArray

FORMAT = 1
_MARK = "nattack_prior"
# The steps at which what the pilot has learned so far comes into force.
STAGES = np.array([0, 1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 40, 48])
_FROM_CLEAN = "clean_"  # a table so named is learned from clean images, and so has only one stage
# These are the tables that an older prior may lack.
_ADDED = {
    "guess_hits",
    "band_flips",
    "score_checks",
    "score_checkers",
    "clean_examples",
    "clean_templates",
}


@dataclass(frozen=True, eq=False)
class Prior:
    """Named arrays. Each has a leading axis of STAGES, and its last entry holds from then on."""

    tables: dict[str, HostArray]

    @classmethod
    def untaught(cls, initial: dict[str, HostArray]) -> Prior:
        stages = {name: 1 if name.startswith(_FROM_CLEAN) else len(STAGES) for name in initial}
        return cls({name: np.repeat(v[None], stages[name], 0) for name, v in initial.items()})

    def completed(self, initial: dict[str, HostArray]) -> Prior:
        """Return a prior that shares these tables, and has initial values for any that are missing."""
        missing = {
            name: values[None] for name, values in initial.items() if name not in self.tables
        }
        return Prior(self.tables | missing)

    def final(self) -> Prior:
        """Return all that was learned, in force from the first step."""
        return Prior({name: table[-1:] for name, table in self.tables.items()})

    def stage(self, name: str, steps: HostArray | int) -> HostArray:
        """Return the entry of a table that is in force at each of `steps`."""
        return np.asarray(STAGES[: len(self.tables[name])].searchsorted(steps, "right") - 1)

    def changes_after(self, name: str, steps: HostArray) -> HostArray:
        """Say whether a later step than each of `steps` may have another entry."""
        return np.asarray(steps < STAGES[: len(self.tables[name])][-1])

    def save(self, path: str | os.PathLike[str]) -> None:
        with Path(path).open("wb") as file:
            self.write(file)

    def write(self, file: IO[bytes]) -> None:
        np.savez(file, **{_MARK: np.array(FORMAT), **self.tables})  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Prior:
        tables = read_archive(Path(path))
        version = tables.pop(_MARK, None)
        sound = all(
            t.dtype.kind == "f" and t.ndim > 1 and np.isfinite(t).all() for t in tables.values()
        )
        if version is None or version.tolist() != FORMAT or not sound:
            raise InputError(f"{path} is not a prior of format {FORMAT}; save one with Prior.save")
        return cls(tables)

    def require_fit(self, wanted: dict[str, HostArray]) -> None:
        shapes = {name: table.shape[1:] for name, table in self.tables.items()}
        lacking = _ADDED - shapes.keys()
        if shapes != {name: values.shape for name, values in wanted.items() if name not in lacking}:
            raise InputError(
                "the prior was learned by another strategy, for images or classes of another shape, "
                "or with targets where this run has none or the reverse; leave it out"
            )
