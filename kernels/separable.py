"""Linear maps of an image's two axes, as matrix products on either device. Resizing is one."""

from __future__ import annotations

import functools

import numpy as np

from nattack_core.kernels.device import CPU, Array, Device, HostArray

_STRIP = 50  # of a sparse matrix's longer side


class Separable:
    """planes ↦ down @ planes @ acrossᵀ. No product spans two rows, so none affects another."""

    def __init__(self, device: Device, down: HostArray, across: HostArray) -> None:
        def put(matrix: HostArray) -> Array:
            return device.put(np.ascontiguousarray(matrix, np.float32))

        self._xp, self._across, self._across_t = device.xp, put(across), put(across.T)
        sparse = not device.is_gpu and np.count_nonzero(down) < down.size / 8
        count = max(1, max(down.shape) // _STRIP) if sparse else 1
        self._down, self._down_t = (
            [(rows, used, put(matrix[rows, used])) for rows, used in _strips(matrix, count)]
            for matrix in (down, down.T)
        )

    def __call__(self, planes: Array, out: Array = None) -> Array:
        return self._left(self._down, _right(planes, self._across_t), out)

    def transposed(self, planes: Array) -> Array:
        return _right(self._left(self._down_t, planes), self._across)

    def _left(
        self, strips: list[tuple[slice, slice, Array]], planes: Array, out: Array = None
    ) -> Array:
        if out is None:
            shape = *planes.shape[:-2], strips[-1][0].stop, planes.shape[-1]
            out = self._xp.empty(shape, np.float32)
        for rows, used, matrix in strips:
            self._xp.matmul(matrix, planes[..., used, :], out=out[..., rows, :])
        return out


def _strips(matrix: HostArray, count: int) -> list[tuple[slice, slice]]:
    """Return runs of rows with the columns that each uses, so that a resize skips its zeros."""
    strips = []
    for rows in np.array_split(np.arange(len(matrix)), min(count, len(matrix))):
        used = np.flatnonzero(matrix[rows].any(axis=0)).tolist() or [0]
        strips.append((slice(rows[0], rows[-1] + 1), slice(used[0], used[-1] + 1)))
    return strips


def _right(planes: Array, matrix: Array) -> Array:
    """planes @ matrix, with a row's channels stacked: small products cost mostly their call."""
    stacked = planes.reshape(len(planes), -1, planes.shape[-1]) @ matrix
    return stacked.reshape(*planes.shape[:-1], -1)


@functools.cache
def bilinear_weights(target: int, source: int) -> HostArray:
    """(target, source) matrix of a one-dimensional resize, with pixel centres at half-integers."""
    position = np.clip((np.arange(target) + 0.5) * source / target - 0.5, 0, source - 1)
    weights: HostArray = np.maximum(0, 1 - np.abs(position[:, None] - np.arange(source)))
    return weights.astype(np.float32)


@functools.lru_cache(maxsize=16)
def resizer(device: Device, target: tuple[int, ...], source: tuple[int, ...]) -> Separable:
    return Separable(device, *map(bilinear_weights, target, source))


def upsample(planes: HostArray, size: tuple[int, ...]) -> HostArray:
    """Resize the last two axes bilinearly, on the host."""
    if planes.shape[-2:] == size:
        return planes
    resized: HostArray = resizer(CPU, size, planes.shape[-2:])(planes)
    return resized
