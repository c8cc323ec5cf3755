"""The share of `auto`'s wall time that is spent outside the model, on two of the tasks.

python -m benchmarks.arithmetic
"""

from benchmarks import cases
from benchmarks.timing import seconds_in, timed
from nattack_core.adapters.models.session import Session


def own_share(case):
    case.run(0, budget=2, device="cpu")  # builds the sessions and the tables
    with seconds_in((Session, "run")) as in_model:
        _, whole = timed(case.run, 0, device="cpu")
    return 1 - sum(in_model) / whole


if __name__ == "__main__":
    for name in ("vanilla", "imagenet"):
        print(f"{name}: {own_share(cases.task(name, None)):.2f}")
