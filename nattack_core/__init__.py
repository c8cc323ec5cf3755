"""NAttack tests the robustness of image classifiers: `attack(model, images)`."""

import importlib as _importlib
import os as _os

# In a checkout, kernels/ and adapters/ lie beside this package rather than inside it.
_root = _os.path.dirname(_os.path.dirname(_os.path.realpath(__file__)))
if _os.path.isfile(f"{_root}/pyproject.toml") and _os.path.isdir(f"{_root}/kernels"):
    __path__.append(_root)

TYPE_CHECKING = False  # importing typing for this would delay the command's handling of Ctrl-C
if TYPE_CHECKING:
    from nattack_core.adapters.models.onnx_model import OnnxModel
    from nattack_core.adapters.models.served_model import ServedModel
    from nattack_core.analysis.diff import diff_runs
    from nattack_core.analysis.verify import verify_run
    from nattack_core.api import attack
    from nattack_core.errors import InputError
    from nattack_core.learning.distribution import Distribution
    from nattack_core.learning.learn import learn_distribution
    from nattack_core.results.result import Result
    from nattack_core.runs.storage.folder import load_run
    from nattack_core.strategies.starts.prior import Prior

# Each public name is imported from its module when it is first used.
_MODULES = {
    "Distribution": "learning.distribution",
    "InputError": "errors",
    "OnnxModel": "adapters.models.onnx_model",
    "Prior": "strategies.starts.prior",
    "Result": "results.result",
    "ServedModel": "adapters.models.served_model",
    "attack": "api",
    "diff_runs": "analysis.diff",
    "learn_distribution": "learning.learn",
    "load_run": "runs.storage.folder",
    "verify_run": "analysis.verify",
}

__all__ = [
    "Distribution",
    "InputError",
    "OnnxModel",
    "Prior",
    "Result",
    "ServedModel",
    "attack",
    "diff_runs",
    "learn_distribution",
    "load_run",
    "verify_run",
]


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})


if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
