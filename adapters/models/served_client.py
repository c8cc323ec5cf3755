"""A client finds which encoding and how many rows a server takes, and splits batches to suit."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

import numpy as np

from nattack_core.adapters.models import served_protocol as protocol
from nattack_core.adapters.models.base import ServerError
from nattack_core.adapters.models.onnx_ports import Port
from nattack_core.adapters.models.served_http import RefusedError, Transport
from nattack_core.kernels.device import HostArray

type Outputs = dict[Port, HostArray | None]


class Client:
    """Servers need not say whether they take binary tensors, nor their batch limit, so both are tried."""

    def __init__(self, transport: Transport) -> None:
        self._transport, self._shown = transport, transport.address.shown
        self.binary: bool | None = None
        self.most_rows: int | None = None  # once a larger batch has been refused
        self._accepted = 0  # the most rows that the server has taken

    def metadata(self) -> tuple[list[Port], list[Port]]:
        content = self._transport.send("").content
        with contextlib.suppress(*protocol.MALFORMED):  # whose words might quote a secret
            return protocol.read_metadata(content)
        raise self._malformed("model metadata")

    def infer(
        self, name: str, tensor: HostArray, outputs: Sequence[str], divisible: bool
    ) -> list[HostArray]:
        """Return the named outputs. A `divisible` tensor has a first axis of any length."""
        parts, at = [], 0
        while at < len(tensor):
            rows = tensor[at : at + (self.most_rows or len(tensor))]
            try:
                answer = self.request(name, rows, outputs)
            except RefusedError:
                if not divisible or len(rows) == 1:
                    raise
                answer = None
            if answer is None:
                self._find_limit(name, rows, outputs)
                continue
            parts.append(self._named(answer, outputs, len(rows) if divisible else None))
            at += len(rows)
        return parts[0] if len(parts) == 1 else list(map(np.concatenate, zip(*parts, strict=True)))

    def request(self, name: str, tensor: HostArray, outputs: Sequence[str]) -> Outputs:
        """Send one request. Until one has worked, a refused binary one is repeated as JSON."""
        refusals = []
        for binary in (True, False) if self.binary is None else (self.binary,):
            body, headers = protocol.write_request(name, tensor, outputs, binary)
            try:
                reply = self._transport.send(
                    "/infer", body, headers, tentative=len(tensor) > self._accepted
                )
            except RefusedError as error:
                refusals.append(error)
                continue
            self.binary, self._accepted = binary, max(self._accepted, len(tensor))
            with contextlib.suppress(*protocol.MALFORMED):  # whose words might quote a secret
                return protocol.read_response(reply.content, reply.headers)
            raise self._malformed("an inference response")
        raise RefusedError(
            f"{refusals[-1]} when {name!r} was sent as {tensor.dtype} of shape {tensor.shape}; "
            "check the input's name, and give images of the size and channels that the model takes"
        )

    def _find_limit(self, name: str, rows: HostArray, outputs: Sequence[str]) -> None:
        """Bisect below a batch that was refused.

        The answers are dropped, so that equal batches are always split, and rounded, alike.
        """
        if not 0 < self._accepted < len(rows):
            self._accepted = 0
            self.request(name, rows[:1], outputs)  # if this is refused, the size was not the cause
        refused = len(rows)
        while (size := (self._accepted + refused) // 2) > self._accepted:
            try:
                self.request(name, rows[:size], outputs)
            except RefusedError:
                refused = size
        self.most_rows = self._accepted

    def _named(self, answer: Outputs, names: Sequence[str], rows: int | None) -> list[HostArray]:
        found, arrays = {port.name: values for port, values in answer.items()}, []
        for name in names:
            if (values := found.get(name)) is None:
                raise ServerError(
                    f"{self._shown} returned no numbers in the output {name!r}; name another output"
                )
            if rows == 1 and values.shape[:1] != (1,):  # a model may squeeze the batch axis away
                values = values[None]
            if rows is not None and values.shape[:1] != (rows,):
                raise ServerError(
                    f"{self._shown} returned {name!r} of shape {values.shape} for {rows} images; "
                    "it must return one row per image, or be given a batch size of 1"
                )
            arrays.append(values)
        return arrays

    def _malformed(self, wanted: str) -> ServerError:
        return ServerError(
            f"the reply from {self._shown} is not {wanted} of the Open Inference Protocol; "
            "check the URL, and any proxy in front of the server"
        )
