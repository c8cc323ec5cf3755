"""What a reader needs in order to repeat a saved run."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from typing import Any

from nattack_core.adapters.models.base import StoredModel
from nattack_core.errors import as_flags, as_keywords
from nattack_core.results.result import Result
from nattack_core.runs.setup import Setup
from nattack_core.runs.storage.inputs import FILES


def provenance(
    setup: Setup, model: StoredModel, sittings: Sequence[dict[str, Any]]
) -> dict[str, str]:
    images = setup.images
    facts = {
        "model": model.title,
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


def repeating(setup: Setup, model: StoredModel, result: Result) -> str:
    """Return a command that reads the run's own copies, or Python if a command cannot say it."""
    name, tuned = setup.strategy["name"], setup.strategy["settings"]
    arguments: dict[str, Any] = {
        **{name: file for name, file in FILES.items() if name in setup.sha256},
        "eps": setup.eps[::-1] if result.smaller else setup.eps[0],
        "norm": setup.norm,
        "max_queries": result.max_queries,
        "seed": setup.seed,
        **({} if setup.reject_class is None else {"reject_class": setup.reject_class}),
    }
    if model.arguments is None or tuned:
        search = f"{name.title().replace('-', '')}({as_keywords(tuned)})" if tuned else repr(name)
        return (
            f"attack({model.expression}, 'images.npy', {as_keywords(arguments)}, strategy={search})"
        )
    path, *settings = model.arguments
    flags = as_flags({**arguments, "strategy": name})
    return shlex.join(["nattack", "run", path, "images.npy", *flags, *settings])
