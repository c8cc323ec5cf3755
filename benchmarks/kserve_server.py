"""Serve ONNX files with KServe on loopback, and print the port. `make kserve` builds its Python.

Each argument is JSON: {"name": ..., "path": ..., "listed": true, "most_rows": null}.
"""

import json
import socket
import sys

import onnxruntime
from kserve import InferOutput, InferResponse, Model, ModelRepository
from kserve.protocol.dataplane import DataPlane
from kserve.protocol.model_repository_extension import ModelRepositoryExtension
from kserve.protocol.rest.server import RESTServer


class Classifier(Model):
    """Unless it is `listed`, it has KServe's default metadata, with no inputs or outputs."""

    def __init__(self, name, path, listed=True, most_rows=None):
        super().__init__(name)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self.session = onnxruntime.InferenceSession(path, options)
        self.listed, self.most_rows, self.ready = listed, most_rows, True

    def _tensors(self, ports):
        return [
            {
                "name": port.name,
                "datatype": "FP32",
                "shape": [axis if isinstance(axis, int) else -1 for axis in port.shape],
            }
            for port in ports
            if self.listed
        ]

    async def get_input_types(self):
        return self._tensors(self.session.get_inputs())

    async def get_output_types(self):
        return self._tensors(self.session.get_outputs())

    async def predict(self, payload, headers=None, response_headers=None):
        batch = payload.inputs[0].as_numpy()
        if self.most_rows and len(batch) > self.most_rows:
            raise ValueError("the batch is too large")
        scores = self.session.run(None, {self.session.get_inputs()[0].name: batch})[0]
        output = InferOutput(self.session.get_outputs()[0].name, list(scores.shape), "FP32", scores)
        return InferResponse(
            payload.id or "0", self.name, [output],
            use_binary_outputs=payload.use_binary_outputs, requested_outputs=payload.request_outputs,
        )  # fmt: skip


if __name__ == "__main__":
    models = ModelRepository()
    for argument in sys.argv[1:]:
        models.update(Classifier(**json.loads(argument)))
    # KServe's own start-up listens on every interface, so its REST server is given this socket.
    listener = socket.socket(socket.AF_INET, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.bind(("127.0.0.1", 0))
    listener.listen()
    server = RESTServer(
        "kserve.model_server:app", DataPlane(models), ModelRepositoryExtension(models), 0
    )
    print(listener.getsockname()[1], flush=True)
    server.run([listener])
