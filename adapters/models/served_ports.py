"""A server shows no graph, so its inputs and outputs are told apart by type, shape and name."""

from __future__ import annotations

import re

from nattack_core.adapters.models.onnx_outputs import SCORE_NAME, Readout
from nattack_core.adapters.models.onnx_ports import IMAGE_TYPES, Port, choose
from nattack_core.adapters.models.served_protocol import TEXT
from nattack_core.errors import InputError

UNLISTED_INPUT = "input-0"  # the name in the examples of KServe and MLServer
_LABEL_NAME = (
    r"(\w+_)?(labels?|class(es)?|predict(ed|ions?)?|argmax|decisions?)(_?(ids?|idx|index))?"
)


def image_port(inputs: list[Port], name: str | None) -> Port:
    if not inputs:
        return Port(name or UNLISTED_INPUT, "float32", None)
    spatial = [port for port in inputs if len(port.shape or ()) >= 3]
    image = choose(inputs, spatial or inputs, name, "input", "the image")
    if image.type not in IMAGE_TYPES:
        raise InputError(
            f"the server's input {image} does not take pixels; serve the model with a float32 or "
            "uint8 tensor as its input"
        )
    return image


def choose_readout(outputs: list[Port], name: str | None) -> Readout:
    """Return the scores, and any class beside them. `name` may be that of either."""
    real = [port for port in outputs if port.type.startswith("float")]
    whole = [port for port in outputs if port.type.startswith(("int", "uint", "bool"))]
    labels = [p for p in whole if not p.wide_axes and re.fullmatch(_LABEL_NAME, p.name, re.I)]
    likely = [port for port in real if len(port.wide_axes) <= 1]
    likely = [port for port in likely if re.fullmatch(SCORE_NAME, port.name, re.I)] or likely
    if name is None and len(outputs) > 1:
        # Any other output that is no real number could be the model's decision, in another form.
        clear = len(labels) <= 1 and len(real) + len(labels) == len(outputs)
        likely = (likely or labels) if clear else []
    named = choose(outputs, outputs if len(outputs) == 1 else likely, name, "output", "the answer")
    if named not in real + whole:
        held = "text" if named.type == TEXT else named.type
        raise InputError(
            f"the server's output {named} holds {held}; serve the scores, or the class's number"
        )
    if named in whole and not named.wide_axes and len(outputs) > 1:
        return Readout(likely[0].name, named.name) if _only(likely, real) else Readout(named.name)
    return Readout(named.name, labels[0].name if len(labels) == 1 else None)


def _only(likely: list[Port], real: list[Port]) -> bool:
    return len(likely) == 1 and likely[0] in real
