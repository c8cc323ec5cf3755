"""A small server of the Open Inference Protocol on loopback, which can be made to misbehave."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np

from tests.support.models import Linear

TYPES = {"FP32": "<f4", "FP16": "<f2", "UINT8": "u1", "INT64": "<i8"}
LENGTH = "Inference-Header-Content-Length"


def listed(name, shape, datatype="FP32"):
    return {"name": name, "datatype": datatype, "shape": shape}


class Server(ThreadingHTTPServer):
    """`fault(request)` may answer in the model's place, and then returns True."""

    def __init__(
        self, model=None, inputs=None, outputs=None, binary=True, most_rows=None, tls=None
    ):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.model = model or (lambda batch: {"y": Linear(64).scores(batch)})
        self.inputs = [listed("x", [-1, 1, 8, 8])] if inputs is None else inputs
        self.outputs = [listed("y", [-1, 4])] if outputs is None else outputs
        self.binary, self.most_rows, self.fault = binary, most_rows, lambda request: False
        self.log, self.batches, self.lock = [], [], threading.Lock()
        self.host = f"127.0.0.1:{self.server_port}"
        self.url = f"http{'s' * bool(tls)}://{self.host}/v2/models/net"

    def handle_error(self, request, address):
        """Clients hang up on purpose in these tests."""


class Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *arguments):
        pass

    def reply(self, status, content=b"", headers=()):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **dict(headers)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)
        return True

    def hang_up(self):
        self.close_connection = True
        return True

    def faulted(self):
        seen = {"path": self.path, "headers": self.headers, "port": self.client_address[1]}
        with self.server.lock:
            self.server.log.append(SimpleNamespace(time=time.monotonic(), **seen))
            self.number = len(self.server.log)
        return self.server.fault(self)

    def do_GET(self):
        if not self.faulted():
            self.reply(
                200, {"name": "net", "inputs": self.server.inputs, "outputs": self.server.outputs}
            )

    def do_POST(self):
        body, server = self.rfile.read(int(self.headers["Content-Length"])), self.server
        if self.faulted():
            return
        if LENGTH in self.headers and not server.binary:
            self.reply(422, {"error": "the body is not JSON"})
            return
        cut = int(self.headers.get(LENGTH, len(body)))
        request = json.loads(body[:cut])
        (tensor,) = request["inputs"]
        kind = TYPES[tensor["datatype"]]
        batch = (
            np.array(tensor["data"], kind) if "data" in tensor else np.frombuffer(body[cut:], kind)
        )
        batch = batch.reshape(tensor["shape"])
        if server.most_rows and len(batch) > server.most_rows:
            self.reply(400, {"error": "the batch is too large"})
            return
        try:
            answers = server.model(batch)
        except ValueError as error:
            self.reply(500, {"error": str(error)})
            return
        server.batches.append(len(batch))
        self.answer(request, answers)

    def answer(self, request, answers):
        everything = [{"name": name} for name in answers]
        all_binary = request.get("parameters", {}).get("binary_data_output", False)
        outputs, raw = [], b""
        for wanted in request.get("outputs", everything):
            values = answers[wanted["name"]]
            datatype = next(name for name, kind in TYPES.items() if values.dtype == kind)
            outputs.append(listed(wanted["name"], values.shape, datatype))
            if wanted.get("parameters", {}).get("binary_data", all_binary):
                outputs[-1]["parameters"] = {"binary_data_size": values.nbytes}
                raw += values.tobytes()
            else:
                outputs[-1]["data"] = values.ravel().tolist()
        head = json.dumps({"model_name": "net", "outputs": outputs}).encode()
        self.reply(200, head + raw, {LENGTH: len(head)} if raw else {})


@contextlib.contextmanager
def serving(*arguments, **options):
    with Server(*arguments, **options) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
