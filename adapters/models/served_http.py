"""Requests reach a server through urllib3, which keeps the connection open and does the retrying."""

from __future__ import annotations

import contextlib
import json
import ssl
import time
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, override
from urllib.parse import urljoin

import urllib3
from urllib3 import exceptions
from urllib3.connection import HTTPConnection

from nattack_core.adapters.models.base import ServerError
from nattack_core.adapters.models.served_address import Address
from nattack_core.errors import InputError, one_line

MAX_REPLY_BYTES = 2**26
CONNECT_SECONDS, REPLY_SECONDS = 10.0, 30.0
RETRIES, BACKOFF_SECONDS, MOST_BACKOFF, MOST_RETRY_AFTER = 11, 0.05, 8.0, 300
_FEW_RETRIES = 4
_RETRIED = frozenset({408, 429, *range(500, 600)} - {501, 505})
# KServe and MLServer answer 500 whenever the model raises, as it does on a batch that is too large.
_REFUSING = 400, 411, 413, 415, 422, 500, 501
_MOST_QUOTED = 300
RESUME = "repeat the command when it is back, and a saved run resumes"


class RefusedError(ServerError):
    """The server would not take a request, and may take a smaller one or another encoding."""


@dataclass(frozen=True)
class Reply:
    headers: Mapping[str, str]
    content: bytes


class _Patient(urllib3.Retry):
    @override
    def parse_retry_after(self, retry_after: str) -> float:
        """Some servers send fractions of a second. Anything unreadable leaves the usual back-off."""
        with contextlib.suppress(ValueError):
            return max(0, min(self.retry_after_max, float(retry_after)))
        with contextlib.suppress(exceptions.InvalidHeader):
            return super().parse_retry_after(retry_after)
        return 0


class _Tentative(_Patient):
    """A kind of request that has never worked is given up after a few replies of 500."""

    @override
    def is_retry(self, method: str, status_code: int, has_retry_after: bool = False) -> bool:
        failures = sum(attempt.status == 500 for attempt in self.history)
        hopeless = status_code == 500 and failures >= _FEW_RETRIES
        return not hopeless and super().is_retry(method, status_code, has_retry_after)


def _connection_class(base: Any, address: Address, pace: Callable[[], None]) -> Any:
    """Every attempt passes through a connection, so retries are paced and limited like the rest."""

    class Connection(base):  # type: ignore[misc]
        def putrequest(self, method: str, url: str, *others: Any, **options: Any) -> None:
            # The URL's secrets are added only here, out of sight of urllib3's log and its errors.
            pace()
            super().putrequest(method, address.target(url), *others, **options)

        def getresponse(self) -> urllib3.HTTPResponse:
            # The body is read here so that urllib3 also retries a reply that breaks off.
            response = HTTPConnection.getresponse(self)
            with response:
                content = _read(response, address)
            return urllib3.HTTPResponse(
                content, response.headers, response.status, decode_content=False
            )

    return Connection


def _read(response: urllib3.HTTPResponse, address: Address) -> bytes:
    parts, size, deadline = [], 0, time.monotonic() + REPLY_SECONDS
    while part := response.read1(2**20):
        parts.append(part)
        if (size := size + len(part)) + (response.length_remaining or 0) > MAX_REPLY_BYTES:
            raise ServerError(
                f"a reply from {address.shown} is over the limit of {MAX_REPLY_BYTES >> 20} MB; "
                "name the output that holds the scores, or give a smaller batch size"
            )
        if time.monotonic() > deadline:
            raise TimeoutError("timed out")
    return b"".join(parts)


class Transport:
    """A transport talks to one host, and never follows a redirect."""

    def __init__(self, address: Address, pace: Callable[[], None]) -> None:
        self.address, self._answered = address, False
        kind = urllib3.HTTPSConnectionPool if address.tls else urllib3.HTTPConnectionPool
        timeout = urllib3.Timeout(connect=CONNECT_SECONDS, read=REPLY_SECONDS)
        self._pool = kind(
            address.host, address.port or (443 if address.tls else 80), timeout=timeout
        )
        self._pool.ConnectionCls = _connection_class(kind.ConnectionCls, address, pace)
        weakref.finalize(self, self._pool.close)

    def send(
        self,
        suffix: str,
        body: Sequence[bytes | memoryview] = (),
        headers: Mapping[str, str] | None = None,
        *,
        tentative: bool = False,
    ) -> Reply:
        """GET the model's path with this suffix, or POST to it the pieces of `body`."""
        sent = {**self.address.headers, **(headers or {})}
        if body:
            sent["Content-Length"] = str(sum(map(len, body)))
        try:
            response = self._pool.urlopen(
                "POST" if body else "GET", self.address.path + suffix, body or None, sent,  # type: ignore[arg-type]
                self._retry(tentative), redirect=False, preload_content=False, release_conn=True,
            )  # fmt: skip
        except exceptions.HTTPError as error:
            failure = self._unreachable(getattr(error, "reason", None) or error, tentative)
        else:
            self._answered = True
            if response.status == 200:
                return Reply(response.headers, response.data or b"")
            failure = self._unsuccessful(response, tentative)
        raise failure  # outside the handler, since a chained error might quote a secret

    def _retry(self, tentative: bool) -> urllib3.Retry:
        # An address that has never answered is more likely to be mistyped than to be restarting.
        unreached = None if self._answered else _FEW_RETRIES
        return (_Tentative if tentative else _Patient)(
            RETRIES, connect=unreached, other=unreached, read=_FEW_RETRIES if tentative else unreached,
            allowed_methods=None, status_forcelist=_RETRIED, raise_on_status=False,
            backoff_factor=BACKOFF_SECONDS, backoff_max=MOST_BACKOFF, backoff_jitter=BACKOFF_SECONDS,
            retry_after_max=MOST_RETRY_AFTER,
        )  # fmt: skip

    def _unreachable(self, error: BaseException, tentative: bool) -> ServerError:
        inner = [part for part in (error.__cause__, *error.args) if isinstance(part, Exception)]
        cause, shown = next(iter(inner), error), self.address.shown
        words = self._quoted(one_line(cause))
        if isinstance(cause, ssl.SSLCertVerificationError):
            return ServerError(
                f"the certificate of {shown} is not trusted ({words}); if your own authority "
                "signed it, name that authority's file in SSL_CERT_FILE"
            )
        if not self._answered:
            return ServerError(
                f"no server answers at {shown} ({words}); check the URL, and that the server is up"
            )
        if tentative and isinstance(error, exceptions.ProtocolError | exceptions.ReadTimeoutError):
            return RefusedError(f"{shown} gave no reply to the request ({words})")
        return ServerError(f"{shown} stopped answering ({words}); {RESUME}")

    def _unsuccessful(self, response: urllib3.BaseHTTPResponse, tentative: bool) -> ServerError:
        status = response.status
        answered = f"{self.address.shown} answered {status}"
        if status in (401, 403, 407):
            return ServerError(
                f"{answered}, and refuses access; give valid credentials with headers= or "
                "--header-from, and repeat the command"
            )
        if location := response.get_redirect_location():
            try:
                place = self._quoted(Address(urljoin(self.address.shown, location)).shown)
            except (InputError, ValueError):
                place = "another address"
            return ServerError(
                f"{answered}, a redirect to {place}; redirects are not followed, so give the final URL"
            )
        answered += f" ({words})" if (words := self._quoted(_explanation(response.data))) else ""
        if status in _REFUSING and (tentative or status == 413):
            return RefusedError(answered)
        if status in _RETRIED:
            lower = "give a lower rate, or " * (status == 429)
            return ServerError(f"{answered} after {RETRIES} retries; {lower}{RESUME}")
        return ServerError(f"{answered}; check the model's name and version, and that it is loaded")

    def _quoted(self, text: str) -> str:
        printable = "".join(c if c.isprintable() else " " for c in self.address.scrubbed(text))
        return " ".join(printable.split())[:_MOST_QUOTED].rstrip(".")


def _explanation(content: bytes | None) -> str:
    """Return the "error" of the protocol's error object, or the "detail" of a FastAPI server."""
    with contextlib.suppress(ValueError, AttributeError, RecursionError):
        found = json.loads(content or b"")
        if isinstance(words := found.get("error") or found.get("detail"), str):
            return words
    return ""
