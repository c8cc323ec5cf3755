"""The command line, run in this process."""

import contextlib
import io
from types import SimpleNamespace

import pytest

from nattack_core.cli import main


def nattack(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with (
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
        pytest.raises(SystemExit) as end,
    ):
        main([str(argument) for argument in arguments])
    return SimpleNamespace(status=end.value.code, out=out.getvalue(), err=err.getvalue())
