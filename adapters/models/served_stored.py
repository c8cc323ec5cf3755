"""A saved run knows its server's address without the secrets, which the user gives again."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from nattack_core.adapters.models.base import preprocessing_in_words
from nattack_core.adapters.models.served_address import is_url
from nattack_core.adapters.models.served_model import ServedModel
from nattack_core.errors import InputError, as_flags, as_keywords


class StoredServed:
    def __init__(self, record: dict[str, Any], run: Path) -> None:
        self._run, self._settings, self._rate = run, record["settings"], record["rate"]
        self.title, self._complete = record["url"], record["url_complete"]
        self._headers = record["headers"]
        self.array_module, self.preprocessing = "numpy", preprocessing_in_words(self._settings)
        self.at_hand = self._complete and not self._headers
        # The reader fills in URL and each header's environment variable.
        url = self.title if self._complete else "URL"
        options = {**self._settings, **({"rate": self._rate} if self._rate else {})}
        variables = {name: re.sub(r"\W", "_", name.upper()) for name in self._headers}
        headers = [f"--header-from={name}={variable}" for name, variable in variables.items()]
        self.arguments: list[str] | None = [url, *as_flags(options), *headers]
        self.access = ["--model=URL"] * (not self._complete) + headers
        given = ", ".join(f"{name!r}: {variable}" for name, variable in variables.items())
        secrets = f", headers={{{given}}}" if given else ""
        self.expression = f"ServedModel({url!r}, {as_keywords(options)}{secrets})"

    @property
    def url(self) -> str:
        if not self._complete:
            raise InputError(
                f"the URL of the run in {self._run} had parts that may be secret, and only "
                f"{self.title} was kept; give the whole URL with --model"
            )
        return str(self.title)

    def open(self, given: Any) -> ServedModel:
        if given is None and self._headers:
            raise InputError(
                f"the run in {self._run} sent {', '.join(self._headers)} to {self.title}, and keeps "
                "no header's value; give it again with --header-from, or pass a ServedModel"
            )
        if given is None or is_url(given):
            given = ServedModel(given or self.url)
        if not isinstance(given, ServedModel):
            raise InputError(
                f"the run in {self._run} attacked the server {self.title}; give a URL or a ServedModel"
            )
        return given.with_settings(self._settings, self._rate)
