"""Black-box robustness testing for image classifiers: `attack(model, images)`."""

from pathlib import Path as _Path

# In a checkout, kernels/ and adapters/ lie beside this package rather than inside it.
_root = _Path(__file__).resolve().parent.parent
if (_root / "pyproject.toml").is_file() and (_root / "kernels").is_dir():
    __path__.append(str(_root))

from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.analysis.verify import verify_run
from nattack_core.api import attack
from nattack_core.errors import InputError
from nattack_core.learning.distribution import Distribution
from nattack_core.learning.learn import learn_distribution
from nattack_core.results.result import Result
from nattack_core.runs.storage.folder import load_run
from nattack_core.strategies.starts.prior import Prior

__all__ = [
    "Distribution",
    "InputError",
    "OnnxModel",
    "Prior",
    "Result",
    "attack",
    "learn_distribution",
    "load_run",
    "verify_run",
]
