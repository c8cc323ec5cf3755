"""The share of `auto`'s wall time that is spent outside the model, on two of the tasks.

python -m benchmarks.arithmetic
"""

import time

from benchmarks import cases
from benchmarks.timing import seconds_in
from nattack_core.adapters.session import Session


def own_share(case):
    case.run(0, budget=2, device="cpu")  # builds the sessions and the tables
    with seconds_in((Session, "run")) as in_model:
        start = time.perf_counter()
        case.run(0, device="cpu")
        return 1 - sum(in_model) / (time.perf_counter() - start)


if __name__ == "__main__":
    for name in ("vanilla", "imagenet"):
        print(f"{name}: {own_share(cases.task(name, None)):.2f}")
