"""The search for the smallest perturbation beside fixed-radius runs, and beside Foolbox's FMN.

    python -m benchmarks.smallest [PART ...] [--images N]

It needs the reference data. The part `fmn` also needs the bench extra.
"""

import argparse
import dataclasses
import functools
import json

import numpy as np

from benchmarks.data import DATA
from benchmarks.gradients import clocked, converted, search, shared_case, survivors
from benchmarks.timing import print_table


@functools.cache
def tasks(count):
    """Return each task with its run of the gradient search, and that run's seconds."""
    found = []
    for name, spec in json.loads((DATA / "gradient_reference.json").read_text()).items():
        rows = spec["rows"][:count]
        case = shared_case(spec["model"], spec["data"], rows, spec["eps"], 1, spec["norm"])
        found.append((name, case, *clocked(smallest, case, strategy="gradient")))
    return found


def smallest(case, **options):
    return search(dataclasses.replace(case, eps="smallest"), **options)


def curves(count):
    """Compare the survivors at half, once and twice each task's radius."""
    for name, case, result, _ in tasks(count):
        pairs = []
        for eps in (case.eps / 2, case.eps, 2 * case.eps):
            fixed = search(dataclasses.replace(case, eps=eps), strategy="gradient")
            pairs.append(f"{round(result.accuracy_at(eps) * len(case.labels))}/{survivors(fixed)}")
        yield f"{name}: survivors of {len(case.labels)}, curve/fixed", " ".join(pairs), "within 2"


def fmn(count):
    import foolbox
    import torch

    torch.set_num_threads(1)
    for name, case, ours, seconds in tasks(count):
        kind = {"linf": foolbox.attacks.LInfFMNAttack, "l2": foolbox.attacks.L2FMNAttack}[case.norm]
        network = foolbox.PyTorchModel(converted(case.model.path), (0, 1), "cpu")
        images = torch.tensor(case.floats()).permute(0, 3, 1, 2).contiguous()
        labels = torch.tensor(case.labels)
        (found, _, fooled), theirs = clocked(kind(), network, images, labels, epsilons=None)
        lengths = (found - images).flatten(1).norm(np.inf if case.norm == "linf" else 2, dim=1)
        median = np.median(np.where(fooled, lengths, np.inf))
        yield f"{name}: median", f"{ours.median_distance:.5f}, FMN {median:.5f}", "no larger"
        steps = f"{ours.gradient_steps.mean():.0f} gradients per image, FMN 100"
        yield f"{name}: cost", f"{steps}; {seconds[1]:.0f} CPU s, FMN {theirs[1]:.0f}", ""


def queries(count):
    """Show how much of the gradients' result the queries alone reach."""
    for name, case, ours, _ in tasks(count):
        best = ours.median_distance
        found = smallest(case, gradients=False, trust_preprocessing=True).median_distance
        yield f"{name}: median from 1,000 queries, over gradients'", f"{found / best:.2f}", ""


PARTS = {part.__name__: part for part in (curves, fmn, queries)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=PARTS)
    parser.add_argument("--images", type=int, help="at most this many of each task's")
    options = parser.parse_args()
    print_table(row for name in options.parts or PARTS for row in PARTS[name](options.images))


if __name__ == "__main__":
    main()
