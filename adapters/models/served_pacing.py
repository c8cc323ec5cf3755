"""A pacer is called before each request to a server, and waits until the rate allows it."""

from __future__ import annotations

import threading
import time


class Pacer:
    """This keeps the requests of one process at least `interval` seconds apart."""

    def __init__(self, interval: float) -> None:
        self._interval, self._due, self._lock = interval, 0.0, threading.Lock()

    def __call__(self) -> None:
        with self._lock:
            time.sleep(max(0, self._due - time.monotonic()))
            self._due = time.monotonic() + self._interval


class ClusterPacer:
    """This does the same for all the workers of a Dask cluster, which wait in turn under one lock.

    The workers need no common clock, and the cap holds however many of them come and go.
    """

    def __init__(self, interval: float, name: str) -> None:
        from distributed import Lock

        self._interval, self._lock = interval, Lock(f"nattack-rate-{name}")  # type: ignore[no-untyped-call]

    def __call__(self) -> None:
        with self._lock:
            time.sleep(self._interval)
