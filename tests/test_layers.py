"""Imports point one way."""

import ast
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
LAYERS = [
    "errors",
    "kernels",
    "adapters",
    "prior",
    "strategies",
    "ball oracle examine problem initialiser job majority ledger verdicts diagnosis engine",
    "report",
    "result",
    "runs",
    "api",
    "check throughput distributions training demo",
    "cli",
    "__init__ __main__",
]
RANK = {name: rank for rank, layer in enumerate(LAYERS) for name in layer.split()}
FILES = sorted(
    path.relative_to(ROOT)
    for folder in ("nattack_core", "kernels", "adapters")
    for path in (ROOT / folder).rglob("*.py")
)


def imported(tree):
    """The parts of the package that a module loads when it runs."""
    for node in ast.iter_child_nodes(tree):
        if isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING":
            continue
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            names = [f"{prefix}{alias.name}".split(".") for alias in node.names]
            yield from (parts[1] for parts in names if parts[0] == "nattack_core")
        yield from imported(node)


@pytest.mark.parametrize("path", FILES, ids=str)
def test_a_module_imports_nothing_above_it(path):
    own = Path(path.parts[path.parts[0] == "nattack_core"]).stem
    above = {
        name
        for name in imported(ast.parse((ROOT / path).read_text("utf-8")))
        if RANK[name] > RANK[own]
    }
    assert above == set()
