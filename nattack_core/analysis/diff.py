"""Two runs on the same images and region are paired image by image."""

from __future__ import annotations

import dataclasses
import math
import numbers
import os
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np

from nattack_core.adapters.data.pictures import Framing
from nattack_core.errors import InputError
from nattack_core.kernels.device import CPU, HostArray
from nattack_core.report import words
from nattack_core.report.difference import Difference, Side
from nattack_core.results.result import Result, Samples
from nattack_core.runs.storage.folder import Folder

_PICTURES, _PICTURE_VALUES = 12, 2**21


def diff_runs(
    a: str | os.PathLike[str], b: str | os.PathLike[str], *, eps: float | None = None
) -> Difference:
    """Compare the finished runs in two directories. The difference is B's robust accuracy less A's.

    eps: the radius at which to compare runs that have several; by default, the largest they share.
    """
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
    shared = _shared_radii(*folders)
    chosen = [radius for radius in shared if eps is None or _names(eps, radius, folders)]
    if not chosen:
        radii = ", ".join(map(words.radius, shared))
        raise InputError(f"eps is {eps!r}; give a radius that both runs have: {radii}")
    first, second = (_at(result, chosen[0]) for result in results)
    others = tuple(radius for radius in shared if radius != chosen[0])
    return Difference(_side(folders[0], first, second), _side(folders[1], second, first), others)


def _shared_radii(a: Folder, b: Folder) -> list[float]:
    """Return the radii in effect in both runs, the largest first."""
    shared = set(a.setup.effective_eps) & set(b.setup.effective_eps)
    return sorted(shared, reverse=True) if a.setup.norm == b.setup.norm else []


def _names(eps: Any, radius: float, folders: Sequence[Folder]) -> bool:
    """Say whether `eps` is this radius, as it was asked for or as it took effect."""
    asked = [saved.setup.eps[saved.setup.effective_eps.index(radius)] for saved in folders]
    return isinstance(eps, numbers.Real) and any(math.isclose(eps, e) for e in (radius, *asked))


def _at(result: Result, radius: float) -> Result:
    return next(each for each in (result, *result.smaller) if each.effective_eps == radius)


def _mismatches(a: Folder, b: Folder, first: Result, second: Result) -> Iterator[str]:
    if a.setup.layout.count != b.setup.layout.count:
        yield f"they have {a.setup.layout.count:,} and {b.setup.layout.count:,} images"
    elif a.images.dtype != b.images.dtype:  # 8-bit images are searched on their grid alone
        yield f"their images are {a.images.dtype} and {b.images.dtype}"
    elif not _same_pixels(a, b):
        framings = [Framing(**saved.setup.images.get("framing", {})) for saved in (a, b)]
        yield "their images differ" + ", as do the resize and crop" * (framings[0] != framings[1])
    elif first.labelled != second.labelled:
        yield "only one has labels"
    elif first.labelled and not _same_labels(first, second):
        yield "their labels differ"
    if not _shared_radii(a, b):
        regions = (
            f"{words.NORMS[setup.norm]} {', '.join(map(words.radius, setup.effective_eps))}"
            for setup in (a.setup, b.setup)
        )
        yield f"their regions are {' and '.join(regions)}"
    if not _same_masks(a.mask, b.mask):
        yield "their masks differ"


def _same_pixels(a: Folder, b: Folder) -> bool:
    """The same images may have been given in two layouts."""
    if a.setup.layout == b.setup.layout:
        return a.setup.sha256["images"] == b.setup.sha256["images"]
    return all(
        np.array_equal(a.images.read(chunk, CPU), b.images.read(chunk, CPU))
        for chunk in a.images.chunks()
    )


def _same_masks(a: HostArray | None, b: HostArray | None) -> bool:
    """One mask for all images may have been given once, or once for each."""
    if a is None or b is None:
        return a is b
    return all(
        np.array_equal(first, second)
        for first, second in zip_longest(a, b, fillvalue=min(a, b, key=len)[0])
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
    setup = saved.setup
    rule = {"reject_class": setup.reject_class, "threshold": setup.threshold}
    side = Side(Path(saved.path), saved.model.title, own, rule, None)
    lost = side.lost_beside(other)
    most = np.clip(_PICTURE_VALUES // np.prod(saved.setup.layout.item), 1, _PICTURES)
    if not len(shown := lost[own.success[lost]][:most]):
        return side
    level = setup.eps.index(own.eps)
    samples = Samples(shown, saved.images.read(shown, CPU), saved.files.read(level, shown))
    return dataclasses.replace(side, samples=samples)
