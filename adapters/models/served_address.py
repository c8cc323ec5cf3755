"""An address says where a served model is, and keeps its secrets apart from what may be shown."""

from __future__ import annotations

import base64
import os
import re
from collections.abc import Mapping
from typing import Any, override
from urllib.parse import quote, unquote, unquote_plus, urlsplit

from nattack_core.errors import InputError

HIDDEN = "***"
_PATH = re.compile(
    r"(?P<prefix>[^@]*)(?P<model>/v2/models/[^/]+(?:/versions/[^/]+)?)(?:/infer|/ready)?/*"
)
_HEADER_NAME, _HEADER_VALUE = r"[\w!#$%&'*+.^`|~-]+", r"[\t -~]+"
_OWN_HEADERS = (
    "content-length",
    "content-type",
    "transfer-encoding",
    "inference-header-content-length",
)
_AS_TYPED = "%/:@!$&'()*+,;=?[]"  # the characters that stay unescaped in a request's target
_LEAST_PART = 4  # a shorter piece of a secret is hidden only where it is a whole word


def is_url(given: Any) -> bool:
    """A mistyped URL counts too, since a message about a missing file would quote its secrets."""
    text = os.fspath(given) if isinstance(given, str | os.PathLike) else ""
    return bool(re.search(r"^\s*\w[\w+.-]+:/|/v2/models/", text)) and not os.path.exists(text)


def without_secrets(text: str) -> str:
    """Return a message with each URL in it, even a mistyped one, cut down to what may be shown."""

    def shown(found: re.Match[str]) -> str:
        if HIDDEN in (url := found[0]) or not re.search(r"[@?#]|//[^/]+/.+/v2/models/", url):
            return url
        try:
            return Address(url).shown
        except InputError:
            return HIDDEN

    return re.sub(r"[\w+.-]{2,}:/\S+|[^\s'(]*/v2/models/\S+", shown, text)


class Address:
    """Any header, a user and password, a query, and a path before /v2 may all be secret."""

    def __init__(self, url: Any, headers: Mapping[str, str] | None = None) -> None:
        try:
            parts = urlsplit(url.strip())
            port, path = parts.port, _PATH.fullmatch(parts.path)
        except (AttributeError, TypeError, ValueError):
            path = None
        # This is raised outside the handler, whose error would quote the URL.
        if not (path and parts.hostname and parts.scheme in ("http", "https")):
            raise InputError(
                "the model's URL must be a string like http://HOST:PORT/v2/models/NAME, for the Open "
                "Inference Protocol over HTTP or HTTPS, with any password in it percent-encoded"
            )
        self.host, self.port, self.tls = parts.hostname, port, parts.scheme == "https"
        self.origin = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
        self.path, self._prefix, self._query = path["model"], path["prefix"], parts.query
        self.shown = self.origin + f"/{HIDDEN}" * bool(self._prefix) + self.path
        self.complete = not (self._prefix or self._query or "@" in parts.netloc)  # as it is shown
        self.headers = _checked(headers)
        self.header_names = list(self.headers)
        login = [unquote(part or "") for part in (parts.username, parts.password)]
        if any(login):
            if "authorization" in map(str.lower, self.headers):
                raise InputError("the URL holds a user, and Authorization is given too; give one")
            basic = base64.b64encode(":".join(login).encode()).decode()
            self.headers["Authorization"] = f"Basic {basic}"
        queried = (pair.split("=", 1)[-1] for pair in self._query.split("&"))
        self._secrets = [*self.headers.values(), *login, *self._prefix.split("/"), *queried]

    @override
    def __repr__(self) -> str:
        return f"Address({self.shown!r})"

    def target(self, path: str) -> str:
        """Return what is really requested for a path that starts with /v2."""
        return quote(self._prefix + path + f"?{self._query}" * bool(self._query), _AS_TYPED)

    def scrubbed(self, text: str) -> str:
        """Return another party's words with every secret hidden, whole or in pieces."""
        whole = {
            form for secret in self._secrets for form in (secret, unquote_plus(secret)) if form
        }
        pieces = {piece for secret in whole for piece in re.findall(r"[^\W_]{6,}", secret)}
        patterns = [
            re.escape(secret) if len(secret) >= _LEAST_PART else rf"\b{re.escape(secret)}\b"
            for secret in sorted(
                whole | pieces | set(" ".join(whole).split()), key=len, reverse=True
            )
        ]
        return re.sub("|".join(patterns), HIDDEN, text, flags=re.I) if patterns else text


def _checked(headers: Mapping[str, str] | None) -> dict[str, str]:
    """Return the headers without the space around their values. No message here quotes a value."""
    if headers is not None and not isinstance(headers, Mapping):
        raise InputError(
            f"headers is a {type(headers).__name__}; give a dict from names to strings"
        )
    for name, value in (headers or {}).items():
        if not (isinstance(name, str) and re.fullmatch(_HEADER_NAME, name, re.ASCII)):
            raise InputError("a header's name is not valid; give one such as Authorization")
        if name.lower() in _OWN_HEADERS:
            raise InputError(f"the header {name} is set for each request; leave it out")
        if not (isinstance(value, str) and re.fullmatch(_HEADER_VALUE, value.strip())):
            raise InputError(f"the header {name} must be one line of ASCII text, and not empty")
    return {name: value.strip() for name, value in (headers or {}).items()}
