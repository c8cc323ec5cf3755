"""The report tells a reader what was run, and how to verify and repeat it."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from nattack_core.adapters.data.pictures import Framing
from nattack_core.adapters.models.base import StoredModel
from nattack_core.adapters.models.kinds import stored_model
from nattack_core.errors import as_flags, as_keywords
from nattack_core.results.result import Result
from nattack_core.runs.setup import Setup
from nattack_core.runs.storage.inputs import FILES
from nattack_core.threat.region import SMALLEST


def provenance(
    setup: Setup, model: StoredModel, sittings: Sequence[dict[str, Any]]
) -> dict[str, str]:
    images = setup.images
    facts = {
        "model": model.title,
        "images": f"{images['count']:,} of shape {tuple(images['item'])}, {images['dtype']}",
        "seed": str(setup.seed),
        **{f"surrogate {at}": each["path"] for at, each in enumerate(setup.surrogates, 1)},
        **{f"SHA-256 of the {name}": digest for name, digest in setup.sha256.items()},
    }
    for number, sitting in enumerate(sittings, 1):
        same = number > 1 and sitting["versions"] == sittings[number - 2]["versions"]
        software = ", ".join(f"{name} {version}" for name, version in sitting["versions"].items())
        title = "started" if number == 1 else f"resumption {number - 1}"
        facts[title] = f"{sitting['time']}, with {'the same software' if same else software}"
    return facts


def inputs_in_words(setup: Setup, model: StoredModel) -> str:
    framing, (height, width) = setup.images.get("framing"), setup.layout.chw[1:]
    framed = "This run did not record any resize or crop."
    if framing is not None:
        framed = f"The images were {Framing(**framing).in_words}."
    return (
        f"{framed} {model.preprocessing} The saved examples are {height} × {width} pixels: feed them "
        "to the model with that preprocessing, and without resizing or cropping them again."
    )


def verifying(model: StoredModel) -> str:
    if model.arguments is not None:
        return shlex.join(["nattack", "verify", ".", *model.access])
    return f"from nattack_core import verify_run\nprint(verify_run('.', {model.expression}))"


def repeating(setup: Setup, model: StoredModel, result: Result) -> str:
    """Return a command that reads the run's own copies, or Python if a command cannot say it."""
    name, tuned = setup.strategy["name"], setup.strategy["settings"]
    arguments: dict[str, Any] = {
        **{name: file for name, file in FILES.items() if name in setup.sha256},
        "eps": setup.eps[::-1] if result.smaller else SMALLEST if setup.smallest else setup.eps[0],
        "norm": setup.norm,
        "max_queries": result.max_queries,
        "seed": setup.seed,
    }
    usual = {
        "reject_class": None,
        "returns": "auto",
        "threshold": 0.5,
        "trust_preprocessing": False,
    }
    arguments |= {key: value for key in usual if (value := getattr(setup, key)) != usual[key]}
    checked = result.gradient_check is not None
    if checked != (name == "auto" and "model" in setup.sha256):
        arguments["gradients"] = checked
    surrogates = [stored_model(each, Path(), None) for each in setup.surrogates]
    if model.arguments is not None and not tuned:
        path, *settings = model.arguments
        flags = as_flags({**arguments, "strategy": name})
        flags += [f"--surrogate={shlex.join(each.arguments or ())}" for each in surrogates]
        return shlex.join(["nattack", "run", path, "images.npy", *flags, *settings])
    kind = model.expression.partition("(")[0]
    lines, images = (
        [f"from nattack_core import {'' if kind == 'model' else f'{kind}, '}attack"],
        "'images.npy'",
    )
    search = repr(name)
    if tuned:
        own = name.title().replace("-", "")
        lines.append(f"from nattack_core.strategies.{name.replace('-', '_')} import {own}")
        search = f"{own}({as_keywords(tuned)})"
    if (module := model.array_module) != "numpy":
        lines.insert(0, f"import numpy, {module}")
        images = f"{module}.asarray(numpy.load({images}))"
    if surrogates:
        lines += ["from nattack_core import OnnxModel"] * (kind != "OnnxModel")
        search += f", surrogates=[{', '.join(each.expression for each in surrogates)}]"
    call = f"attack({model.expression}, {images}, {as_keywords(arguments)}, strategy={search})"
    return "\n".join([*lines, f"result = {call}"])
