"""Each search is one file. A class `MySearch` in `my_search.py` is the strategy "my-search"."""

from __future__ import annotations

import importlib
import pkgutil
from typing import Any

from nattack_core.errors import InputError
from nattack_core.strategies.base import Strategy


def names() -> list[str]:
    files = (module.name for module in pkgutil.iter_modules(__path__) if not module.ispkg)
    return sorted(file.replace("_", "-") for file in files if file != "base" and file[0] != "_")


def resolve(strategy: str | Strategy[Any]) -> Strategy[Any]:
    if isinstance(strategy, Strategy):
        return strategy
    if strategy not in names():
        raise InputError(
            f"there is no strategy {strategy!r}; give one of {', '.join(names())}, "
            "or a Strategy object"
        )
    module = importlib.import_module(f"{__name__}.{strategy.replace('-', '_')}")
    found: Strategy[Any] = getattr(module, strategy.title().replace("-", ""))()
    return found
