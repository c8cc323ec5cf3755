"""A run holds its folder against other processes, and its files appear whole or not at all."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from nattack_core.errors import InputError
from nattack_core.runs.storage import folder

_OWN = ".nattack-"  # starts the names of the lock and of files being written
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini"}  # which file managers leave in any folder


def holds_run(run_dir: str | os.PathLike[str]) -> bool:
    return Path(run_dir, folder.SETUP).is_file()


@contextlib.contextmanager
def claimed(run_dir: str | os.PathLike[str]) -> Iterator[Path]:
    """Hold a new or empty folder, or a run's, against other processes."""
    import filelock

    path = Path(run_dir)
    try:
        path.mkdir(parents=True, exist_ok=True)
        if any(not (n.startswith(_OWN) or n in _LITTER) for n in os.listdir(path)):
            _require_run(path)
        held = filelock.FileLock(path / f"{_OWN}lock").acquire(blocking=False)
    except filelock.Timeout:
        raise InputError(
            f"another process is using {path}; wait for it to end, or name another folder"
        ) from None
    except OSError as error:
        raise InputError(
            f"cannot write to {path} ({error.strerror}); name another folder"
        ) from error
    with held:
        yield path


def _require_run(path: Path) -> None:
    if not holds_run(path):
        raise InputError(
            f"{path} is not empty and holds no run, and nothing is overwritten; name a new folder"
        )
    folder.read_setup(path)


@contextlib.contextmanager
def writing(run: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        remedy = "what was saved is kept, so make room and repeat the command"
        raise OSError(error.errno, f"cannot write to {run} ({error.strerror}); {remedy}") from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    partial = path.with_name(_OWN + path.name)
    try:
        with writing(path.parent):
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
