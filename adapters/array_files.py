"""`.npy` and `.npz` files, mapped rather than loaded where they are large, and never unpickled."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
import tokenize
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from nattack_core.errors import InputError, one_line
from nattack_core.kernels.device import HostArray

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
    """The array in a `.npy` file, or the one called `key` (or the only one) in a `.npz` file.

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
    """Every array of a `.npz` file."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        members = archive.infolist()
        return {m.filename.removesuffix(".npy"): _read_member(archive, m) for m in members}


def _read_member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> HostArray:
    with archive.open(member) as stream:
        if member.file_size <= IN_MEMORY_BYTES:
            return np.lib.format.read_array(stream, allow_pickle=False)
        # The mapping outlives the file's name, so nothing is left behind.
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            with (unpacked := Path(folder, "array.npy")).open("wb") as target:
                shutil.copyfileobj(stream, target)
            return np.lib.format.open_memmap(unpacked, "r")


def scratch_array(shape: tuple[int, ...], dtype: np.dtype) -> HostArray:
    """An empty array, backed by a nameless temporary file if it is large."""
    if np.prod(shape) * dtype.itemsize <= IN_MEMORY_BYTES:
        return np.empty(shape, dtype)
    with tempfile.TemporaryFile() as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))
