"""Two runs on the same images and region are paired image by image."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nattack_core.errors import InputError
from nattack_core.kernels.device import CPU
from nattack_core.report import words
from nattack_core.report.difference import Difference, Side
from nattack_core.results.result import Result, Samples
from nattack_core.runs.storage.folder import Folder

_PICTURES, _PICTURE_VALUES = 12, 2**21


def diff_runs(a: str | os.PathLike[str], b: str | os.PathLike[str]) -> Difference:
    """Compare the finished runs in two directories. The difference is B's robust accuracy less A's."""
    for run in (a, b):
        if not isinstance(run, str | os.PathLike):
            raise InputError(
                f"a run is a {type(run).__name__}; give the directory in which run_dir saved it"
            )
    folders = Folder.finished(a), Folder.finished(b)
    results = folders[0].result(), folders[1].result()
    for saved, result in zip(folders, results, strict=True):
        if result.robust_accuracy is None:
            raise InputError(
                f"the run in {saved.path} has no robust accuracy to compare; "
                "give two untargeted runs at a fixed radius"
            )
    if reasons := list(_mismatches(*folders, *results)):
        raise InputError(
            f"the runs in {a} and {b} cannot be paired, as {'; '.join(reasons)}; "
            "run both models on the same images and labels, within the same region"
        )
    return Difference(
        *(
            _side(saved, *pair)
            for saved, pair in zip(folders, (results, results[::-1]), strict=True)
        )
    )


def _mismatches(a: Folder, b: Folder, first: Result, second: Result) -> Iterator[str]:
    if a.setup.layout.count != b.setup.layout.count:
        yield f"they have {a.setup.layout.count:,} and {b.setup.layout.count:,} images"
    elif a.images.dtype != b.images.dtype:  # 8-bit images are searched on their grid alone
        yield f"their images are {a.images.dtype} and {b.images.dtype}"
    elif not _same_pixels(a, b):
        framings = [saved.setup.images.get("framing") for saved in (a, b)]
        yield "their images differ" + ", as do the resize and crop" * (framings[0] != framings[1])
    elif first.labelled != second.labelled:
        yield "only one has labels"
    elif first.labelled and not _same_labels(first, second):
        yield "their labels differ"
    regions = [f"{words.NORMS[r.norm]} {words.radius(r.effective_eps)}" for r in (first, second)]
    if (first.norm, first.effective_eps) != (second.norm, second.effective_eps):
        yield f"their regions are {regions[0]} and {regions[1]}"
    if a.setup.sha256.get("mask") != b.setup.sha256.get("mask"):
        yield "their masks differ"


def _same_pixels(a: Folder, b: Folder) -> bool:
    """The same images may have been given in two layouts."""
    if a.setup.layout == b.setup.layout:
        return a.setup.sha256["images"] == b.setup.sha256["images"]
    return all(
        np.array_equal(a.images.read(chunk, CPU), b.images.read(chunk, CPU))
        for chunk in a.images.chunks()
    )


def _same_labels(a: Result, b: Result) -> bool:
    """A retrained model may number the same named classes in another order."""
    if np.array_equal(a.labels, b.labels):
        return True
    if a.labels.ndim > 1 or b.labels.ndim > 1 or not (a.class_names and b.class_names):
        return False
    pairs = set(zip(a.labels.tolist(), b.labels.tolist(), strict=True))
    return all(a.class_names[first] == b.class_names[second] for first, second in pairs)


def _side(saved: Folder, own: Result, other: Result) -> Side:
    side = Side(Path(saved.path), saved.model.title, own, None)
    lost = side.lost_beside(other)
    most = np.clip(_PICTURE_VALUES // np.prod(saved.setup.layout.item), 1, _PICTURES)
    if not len(shown := lost[own.success[lost]][:most]):
        return side
    samples = Samples(shown, saved.images.read(shown, CPU), saved.files.read(0, shown))
    return dataclasses.replace(side, samples=samples)
