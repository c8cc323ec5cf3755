"""What a reader needs in order to repeat a saved run."""

from __future__ import annotations

import json
import shlex
from collections.abc import Sequence
from typing import Any

from nattack_core.results.result import Result
from nattack_core.runs.setup import Setup


def provenance(setup: Setup, sittings: Sequence[dict[str, Any]]) -> dict[str, str]:
    model, images = setup.model, setup.images
    facts = {
        "model": model.get("path") or f"the callable {model['callable']}",
        "images": f"{images['count']:,} of shape {tuple(images['item'])}, {images['dtype']}",
        "seed": str(setup.seed),
        **{f"SHA-256 of the {name}": digest for name, digest in setup.sha256.items()},
    }
    for number, sitting in enumerate(sittings, 1):
        same = number > 1 and sitting["versions"] == sittings[number - 2]["versions"]
        software = ", ".join(f"{name} {version}" for name, version in sitting["versions"].items())
        title = "started" if number == 1 else f"resumption {number - 1}"
        facts[title] = f"{sitting['time']}, with {'the same software' if same else software}"
    return facts


def repeating(setup: Setup, result: Result) -> str:
    """A command, or Python where a command cannot say it, that reads the run's own copies."""
    copies = {
        "labels": "labels.npy",
        "targets": "targets.npy",
        "prior": "prior.npz",
        "init": "init.onnx",
    }
    arguments: dict[str, Any] = {
        **{name: file for name, file in copies.items() if name in setup.sha256},
        "eps": setup.eps[::-1] if result.smaller else setup.eps[0],
        "norm": setup.norm,
        "strategy": setup.strategy["name"],
        "max_queries": result.max_queries,
        "seed": setup.seed,
        **({} if setup.reject_class is None else {"reject_class": setup.reject_class}),
    }
    model, tuned = setup.model, setup.strategy["settings"]
    if "callable" in model or tuned:
        texts = {name: repr(value) for name, value in arguments.items()}
        if tuned:
            kind = setup.strategy["name"].title().replace("-", "")
            texts["strategy"] = f"{kind}({_keywords(tuned)})"
        attacked = model.get("callable") or (
            f"OnnxModel({model['path_from_run']!r}, {_keywords(model['settings'])})"
        )
        return (
            f"attack({attacked}, 'images.npy', {', '.join(f'{k}={v}' for k, v in texts.items())})"
        )

    settings = dict(model["settings"])
    constants = [f"--constant={k}={json.dumps(v)}" for k, v in settings.pop("constants").items()]
    flags = [
        f"--{name.replace('_', '-')}={','.join(map(str, v)) if isinstance(v, list) else v}"
        for name, v in {**arguments, **settings}.items()
    ]
    return shlex.join(["nattack", "run", model["path_from_run"], "images.npy", *flags, *constants])


def _keywords(values: dict[str, Any]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())
