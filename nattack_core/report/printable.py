"""The Result that users get prints as a summary, and shows as a page in a notebook."""

from __future__ import annotations

from typing import override

from nattack_core.report.words import facts, headline
from nattack_core.results.result import Result


class PrintableResult(Result):
    @override
    def __repr__(self) -> str:
        lines = (f"  {name:<17}{text}" for name, text in facts(self).items())
        return "\n".join([headline(self), *lines])

    def _repr_html_(self) -> str:
        from nattack_core.report.page import render_summary  # which loads Jinja2

        return render_summary(self)
