"""Clocks that the benchmarks share."""

import contextlib
import subprocess
import sys
import time
from unittest import mock


def timed(function, *arguments, **options):
    """What the call returns, and its wall seconds."""
    start = time.perf_counter()
    return function(*arguments, **options), time.perf_counter() - start


@contextlib.contextmanager
def seconds_in(*functions):
    """A list that gains the wall time of each call of these (owner, name) functions."""
    spent = []

    def clocked(function):
        def call(*arguments, **options):
            start = time.perf_counter()
            try:
                return function(*arguments, **options)
            finally:
                spent.append(time.perf_counter() - start)

        return call

    with contextlib.ExitStack() as stack:
        for owner, name in functions:
            stack.enter_context(mock.patch.object(owner, name, clocked(getattr(owner, name))))
        yield spent


def best_seconds(function, seconds, wait=lambda: None):
    """The shortest of the calls that fit in `seconds`, after one to warm up."""
    function()
    wait()
    times = []
    while not times or sum(times) < seconds:
        start = time.perf_counter()
        function()
        wait()
        times.append(time.perf_counter() - start)
    return min(times)


def print_table(rows):
    print("| Measure | Figure | Target |\n| --- | --- | --- |")
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def command(*arguments, memory=None, program=("-m", "nattack_core")):
    """Wall seconds and peak resident megabytes of `nattack`, perhaps in a limited address space.

    It runs as a grandchild, since a forked process starts with its parent's peak. Linux only.
    """
    limit = f"resource.setrlimit(resource.RLIMIT_AS, ({memory}, {memory}))" if memory else ""
    watcher = (
        f"import resource, subprocess, sys, time\n{limit}\nstart = time.perf_counter()\n"
        "subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)\n"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e3)"
    )
    line = [sys.executable, "-c", watcher, sys.executable, *program, *map(str, arguments)]
    return tuple(map(float, subprocess.check_output(line).split()))
