"""`Result.adversarial` is put together from clean images, and from examples as they arrive."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from nattack_core.adapters.data.array_files import RowFile
from nattack_core.adapters.data.images import Images
from nattack_core.kernels.device import CPU, Array, HostArray, device_of

_TRANSIT_BYTES = 2**28


class Examples:
    """`saved` reads NCHW examples from a run directory, for a run that has one."""

    def __init__(self, images: Images, saved: Callable[[HostArray], HostArray] | None) -> None:
        self._images, self._saved = images, saved
        self._deferred = saved is not None and images.stays_on_disk
        self._held = np.zeros(len(images), bool)
        self._in_transit: list[tuple[HostArray, Array]] = []

    @functools.cached_property
    def _room(self) -> Any:
        images = self._images
        if images.stays_on_disk:
            return RowFile.scratch(images.layout.item, images.dtype)
        with images.home.activate():
            return images.home.xp.empty((len(images), *images.layout.item), images.dtype)

    def keep(self, examples: Iterable[tuple[HostArray, Array]]) -> None:
        """Rows from another device come over in bulk, later."""
        if not self._deferred:
            self._in_transit += examples
            far = [rows for _, rows in self._in_transit if device_of(rows) != self._images.home]
            if not far or sum(rows.nbytes for rows in far) > _TRANSIT_BYTES:
                self._land()

    def _land(self) -> None:
        for indices, rows in self._in_transit:
            self._store(indices, self._images.layout.from_nchw(rows))
            self._held[indices] = True
        self._in_transit.clear()

    def _store(self, indices: HostArray, items: Array) -> None:
        with (home := self._images.home).activate():
            self._room[home.put(indices)] = home.put(items)

    def rows(self, broken: HostArray) -> HostArray:
        """Return some examples as NCHW rows on the host, once `finish` has been called."""
        if self._deferred and self._saved:
            return self._saved(broken)
        return np.asarray(
            self._images.layout.to_nchw(CPU.put(self._images.home.take(self._room, broken)))
        )

    def finish(self, broken: HostArray) -> Any:
        """Return the array, or for a set that stays on the disk a function that maps it."""
        images = self._images
        if not self._deferred:
            self._fill(broken)
        if not images.stays_on_disk:
            return images.convert(self._room.reshape(images.shape))

        @functools.cache
        def mapped() -> HostArray:
            if self._deferred:
                self._fill(broken)
            return np.asarray(self._room.mapped(len(images)).reshape(images.shape))

        return mapped

    def _fill(self, broken: HostArray) -> None:
        images = self._images
        self._land()
        for chunk in images.chunks(np.flatnonzero(~broken)):
            self._store(chunk, images.fetch(chunk))
        for chunk in images.chunks(np.flatnonzero(broken & ~self._held)):
            assert self._saved is not None
            self._store(chunk, images.layout.from_nchw(self._saved(chunk)))
