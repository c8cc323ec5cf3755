"""The settings that our own arithmetic runs under, and the cores that a session takes."""

import contextlib
import os

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from benchmarks.graphs import linear_graph
from nattack_core.adapters.models.session import Session
from nattack_core.kernels.device import CPU, own_arithmetic


def blas_threads():
    return max(
        (pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"]),
        default=0,
    )


@pytest.mark.skipif(not blas_threads(), reason="NumPy's BLAS has no threads to set")
def test_overlapping_attacks_keep_one_blas_thread_until_the_last_ends():
    buffer = np.getbufsize()
    with threadpool_limits(2, "blas"):
        first, second = contextlib.ExitStack(), contextlib.ExitStack()
        with np.errstate():
            first.enter_context(own_arithmetic())
            second.enter_context(own_arithmetic())
            first.close()
            assert blas_threads() == 1
            second.close()
        assert blas_threads() == 2
    with own_arithmetic():
        assert np.getbufsize() != buffer
    assert np.getbufsize() == buffer


@pytest.mark.parametrize(("allowed", "threads", "wanted"), [(3, None, 3), (8, None, 0), (3, 5, 5)])
def test_a_session_keeps_to_the_cores_of_its_process(
    tmp_path, monkeypatch, allowed, threads, wanted
):
    monkeypatch.setattr(os, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    path = linear_graph(tmp_path / "m.onnx", (1, 4, 4))
    session = Session(path, None, "scores", CPU, threads=threads)
    assert session._session.get_session_options().intra_op_num_threads == wanted
