"""Building a backward graph raises only NoGradientError."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import override

from nattack_core.errors import one_line


class NoGradientError(Exception):
    """The model cannot be differentiated. `operator` is the operator or the step at fault."""

    def __init__(self, operator: str, message: str | None = None) -> None:
        super().__init__(operator, message or f"the operator {operator} has no gradient rule")
        self.operator = operator

    @override
    def __str__(self) -> str:
        return str(self.args[1])


@contextlib.contextmanager
def blamed_on(operator: str, failure: str) -> Iterator[None]:
    """Turn any other error into a NoGradientError whose message starts with `failure`."""
    try:
        yield
    except NoGradientError:
        raise
    except Exception as error:  # the errors of onnx and ONNX Runtime share no other base
        raise NoGradientError(operator, f"{failure} ({one_line(error)})") from error
