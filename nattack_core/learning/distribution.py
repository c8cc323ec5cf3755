"""`learn_distribution` returns a Distribution."""

from __future__ import annotations

import dataclasses
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, override

import numpy as np

from nattack_core.adapters.data.array_files import read_archive
from nattack_core.adapters.data.images import to_pixels
from nattack_core.adapters.data.layout import Layout
from nattack_core.errors import InputError, one_line, whole
from nattack_core.kernels.batch import Batch
from nattack_core.kernels.device import CPU, HostArray
from nattack_core.kernels.project import Feed
from nattack_core.results.status import Status
from nattack_core.threat.region import Region

FORMAT, _MARK = 1, "nattack_distribution"
MAX_SAMPLE_VALUES = 2**31
_TRIES = 20  # rounds of redrawing duplicates
_PER_IMAGE = ("clean", "mean", "sigma", "shares", "counts", "status", "labels")


@dataclass(frozen=True, eq=False, repr=False)
class Distribution:
    """Each image has clean + mean + sigma × N(0, I), projected onto the region and [0, 1]."""

    clean: HostArray  # NCHW, in the images' dtype
    mean: HostArray  # NCHW, in pixel units, as is sigma
    sigma: HostArray
    shares: HostArray  # of fresh draws, that fooled the model
    counts: HostArray  # queries
    status: HostArray  # of the search for a first example
    labels: HostArray
    region: Region
    layout: Layout
    single: bool  # it was given one image, with no leading axis
    wanted: float
    total_queries: int
    convert: Callable[[HostArray], Any] = CPU.put
    _generator: np.random.Generator = field(default_factory=np.random.default_rng)

    @property
    def share(self) -> Any:
        """Return the measured share of adversarial draws, as one number or one per image."""
        return float(self.shares[0]) if self.single else self.shares

    @property
    def queries(self) -> Any:
        return int(self.counts[0]) if self.single else self.counts

    @property
    def reached(self) -> Any:
        return self.share >= self.wanted

    def __len__(self) -> int:
        return len(self.clean)

    def __getitem__(self, index: int) -> Distribution:
        """Return the distribution of one image of a batch."""
        arrays: dict[str, Any] = {name: getattr(self, name)[[index]] for name in _PER_IMAGE}
        return dataclasses.replace(self, **arrays, single=True)

    def sample(self, n: int, seed: int | None = None) -> Any:
        """`n` distinct draws, each shaped like the images given. No query is made, so none is checked."""
        n = whole("n", n, 1, max(1, MAX_SAMPLE_VALUES // self.clean.size))
        if seed is not None:
            generator = np.random.default_rng(whole("seed", seed, 0, 2**64 - 1))
        else:
            generator = self._generator
        out = np.empty((n, len(self), *self.layout.item), self.clean.dtype)
        for image in range(len(self)):
            seen: set[int] = set()
            for _ in range(_TRIES + n // self._chunk):
                rows = self.draw(image, min(self._chunk, max(16, n - len(seen))), generator)
                for row in self.layout.from_nchw(rows):
                    if len(seen) < n and (key := hash(row.tobytes())) not in seen:
                        out[len(seen), image] = row
                        seen.add(key)
                if len(seen) == n:
                    break
            else:
                raise InputError(
                    f"image {image} gave only {len(seen)} distinct draws of {n}; ask for fewer"
                )
        return self.convert(out[:, 0] if self.single else out)

    @property
    def _chunk(self) -> int:
        return max(1, 2**20 // self.region.size)

    def draw(self, image: int, count: int, generator: np.random.Generator) -> HostArray:
        """Return up to `count` independent NCHW draws, each checked to lie in the region."""
        region, original, count = self.region, self.clean[[image]], min(count, self._chunk)
        rows = generator.standard_normal((count, *original.shape[1:]), np.float32)
        rows *= self.sigma[image]
        rows += self.mean[image]
        region.project(
            rows, Batch(np.zeros(1), np.array([count])), to_pixels(original), None, Feed()
        )
        originals = np.broadcast_to(original, rows.shape)
        examples = region.export(rows, originals)
        return np.asarray(examples[region.distances(examples, originals) <= region.radius])

    def summary(self) -> dict[str, Any]:
        return {
            "images": len(self),
            "reached": int((self.shares >= self.wanted).sum()),
            "wanted": self.wanted,
            "shares": self.shares.tolist(),
            "status": self.status.tolist(),
            "total_queries": self.total_queries,
        }

    @override
    def __repr__(self) -> str:
        facts = self.summary()
        wrong = (
            f" ({n} wrong to begin with)"
            if (n := facts["status"].count(Status.ALREADY_WRONG))
            else ""
        )
        return (
            f"{facts['reached']} of {len(self)} distributions{wrong} are at least {self.wanted:.0%} "
            f"adversarial; the mean share on fresh draws is {self.shares.mean():.1%}, "
            f"after {self.total_queries:,} queries."
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        facts = {
            _MARK: FORMAT, "norm": self.region.norm, "eps": self.region.requested,
            "effective_eps": self.region.radius, "layout": self.layout.name, "item": self.layout.item,
            "single": self.single, "wanted": self.wanted, "total_queries": self.total_queries,
        }  # fmt: skip
        arrays: dict[str, Any] = {name: getattr(self, name) for name in _PER_IMAGE} | facts
        with Path(path).open("wb") as file:
            np.savez(file, **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Distribution:
        arrays = read_archive(Path(path))
        try:
            if arrays[_MARK] != FORMAT:
                raise ValueError(f"its format is {arrays[_MARK]}")
            facts = {name: arrays[name].tolist() for name in arrays if name not in _PER_IMAGE}
            clean = arrays["clean"]
            layout = Layout(facts["layout"], len(clean), tuple(facts["item"]))
            if not clean.shape == arrays["mean"].shape == (len(arrays["sigma"]), *layout.chw):
                raise ValueError("its arrays differ in shape")
            radii = facts["eps"], facts["effective_eps"]
            region = Region(facts["norm"], *radii, clean.dtype == np.uint8, math.prod(layout.item))
            fields: dict[str, Any] = {name: arrays[name] for name in _PER_IMAGE}
            fields |= {name: facts[name] for name in ("single", "wanted", "total_queries")}
            return cls(**fields, region=region, layout=layout)
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(
                f"{path} is not a distribution of format {FORMAT} ({one_line(error)}); "
                "save one with Distribution.save"
            ) from error
