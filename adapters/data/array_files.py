"""`.npy` and `.npz` files, mapped rather than loaded where they are large, and never unpickled."""

from __future__ import annotations

import contextlib
import math
import mmap
import shutil
import tempfile
import tokenize
import weakref
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np

from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import Array, HostArray

SUFFIXES = (".npy", ".npz")
IN_MEMORY_BYTES = 64 * 2**20  # larger arrays stay on the disk
_DAMAGE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, tokenize.TokenError)


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        if "pickle" in str(error) or "Python objects" in str(error):
            raise InputError(
                f"{path} is not a plain NumPy array, and pickled data is never loaded; "
                "save one numeric array with np.save"
            ) from None
        raise InputError(
            f"cannot read {path} ({one_line(error)}); give a file saved by np.save or np.savez"
        ) from error


def read_array(path: Path, key: str, *, optional: bool = False) -> HostArray | None:
    """Read the array in a `.npy` file, or the one called `key` (or the only one) in a `.npz` file.

    With `optional`, only an array of that very name counts, and None stands for its absence.
    """
    with _reading(path):
        if path.suffix.lower() == ".npy":
            return None if optional else np.lib.format.open_memmap(path, "r")
        with zipfile.ZipFile(path) as archive:
            members = {Path(m.filename).stem.strip().lower(): m for m in archive.infolist()}
            member = members.get(key) or members.get(key.removesuffix("s"))
            if member is None and optional:
                return None
            if member is None and len(members) != 1:
                raise InputError(
                    f"{path} holds {', '.join(members) or 'nothing'}, but no array called {key}; "
                    "save it with np.savez(file, images=..., labels=...)"
                )
            return _read_member(archive, member or next(iter(members.values())))


def read_archive(path: Path) -> dict[str, HostArray]:
    """Read every array of a `.npz` file."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        return {m.filename.removesuffix(".npy"): _read_member(archive, m) for m in members}


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> HostArray:
    with archive.open(member) as stream:
        if member.file_size <= IN_MEMORY_BYTES:
            return np.lib.format.read_array(stream, allow_pickle=False)
        major, _ = np.lib.format.read_magic(stream)
        read_header = getattr(np.lib.format, f"read_array_header_{min(major, 2)}_0")
        shape, fortran_order, dtype = read_header(stream)
        if dtype.hasobject:
            raise ValueError("it holds Python objects")
        # The system deletes this file when the mapping closes. Windows lets no one else do so.
        with tempfile.TemporaryFile() as unpacked:
            shutil.copyfileobj(stream, unpacked)
            unpacked.flush()
            return np.memmap(unpacked, dtype, "r", 0, shape, "F" if fortran_order else "C")


def release(array: Array) -> None:
    """Let go of a mapped file's pages, which would otherwise count as this process's memory."""
    if isinstance(array, np.memmap) and hasattr(mmap, "MADV_DONTNEED") and array.mode == "r":
        mapping: Any = array.base
        if isinstance(mapping, mmap.mmap):
            mapping.madvise(mmap.MADV_DONTNEED)


class RowFile:
    """This reads and writes the rows of an array in an open file, without mapping it."""

    def __init__(self, file: IO[bytes], item: tuple[int, ...], dtype: np.dtype) -> None:
        self._file, self._start, self._item, self._dtype = file, file.tell(), item, dtype
        self._row_bytes = math.prod(item) * dtype.itemsize
        weakref.finalize(self, file.close)

    @classmethod
    def scratch(cls, item: tuple[int, ...], dtype: np.dtype) -> RowFile:
        return cls(tempfile.TemporaryFile(), item, dtype)

    @classmethod
    def of_npy(cls, path: Path) -> RowFile:
        """Open a file that `write_rows` wrote."""
        with _reading(path):
            file = path.open("rb")
            np.lib.format.read_magic(file)
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
            if dtype.kind not in "uf":
                raise ValueError(f"it holds {dtype}")
            if path.stat().st_size != file.tell() + math.prod(shape) * dtype.itemsize:
                raise ValueError("it is cut short")
        return cls(file, shape[1:], dtype)

    def __getitem__(self, indices: HostArray) -> HostArray:
        rows = np.empty((len(indices), *self._item), self._dtype)
        for index, row in zip(indices.tolist(), rows, strict=True):
            self._file.seek(self._start + index * self._row_bytes)
            self._file.readinto(row)  # type: ignore[attr-defined]
        return rows

    def __setitem__(self, indices: HostArray, rows: HostArray) -> None:
        for index, row in zip(indices.tolist(), np.ascontiguousarray(rows), strict=True):
            self._file.seek(self._start + index * self._row_bytes)
            self._file.write(row.data)

    def mapped(self, count: int) -> HostArray:
        self._file.flush()
        shape = (count, *self._item)
        return np.asarray(np.memmap(self._file, self._dtype, "r+", self._start, shape))


def write_rows(
    file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype, chunks: Iterable[HostArray]
) -> None:
    """Write a `.npy` file of an array that is never whole in memory."""
    header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
    np.lib.format.write_array_header_1_0(file, header)
    for chunk in chunks:
        file.write(np.ascontiguousarray(chunk, dtype).data)
