"""A file of JSON lines that only grows. A line counts once it is whole and on the disk."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any


class Journal:
    def __init__(self, path: Path) -> None:
        self.path, self._end = path, 0

    def read(self) -> Iterator[dict[str, Any]]:
        """A last line that a crash or a full disk cut short is left out, and later written over."""
        self._end = 0
        if not self.path.exists():
            return
        with self.path.open("rb") as file:
            for number, line in enumerate(file, 1):
                try:
                    event = json.loads(line) if line.endswith(b"\n") else None
                except ValueError:
                    event = None
                if event is None and file.read(1):
                    raise ValueError(f"line {number} of {self.path.name} is not JSON")
                if event is not None:
                    self._end += len(line)
                    yield event

    def append(self, event: dict[str, Any]) -> None:
        """Call it after `read` has come to the end."""
        line = json.dumps(event, separators=(",", ":"), allow_nan=False).encode() + b"\n"
        with self.path.open("ab") as file:
            file.truncate(self._end)
            file.write(line)
            file.flush()
            os.fsync(file.fileno())
        self._end += len(line)
