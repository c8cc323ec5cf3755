"""The gradient search beside APGD in PyTorch, and the gradient check within a default run.

    python -m benchmarks.gradients [PART ...] [--threads N]

It needs the reference data. The parts `tasks`, `wild`, `autoattack` and `on_gpu` also need the bench
extra. `on_gpu` repeats `tasks` on a GPU, and runs only if it is named.
"""

import argparse
import dataclasses
import json
import os
import tempfile
import time

import numpy as np
import onnx

from benchmarks import cases
from benchmarks.data import DATA, data_set, model_path, vnncomp_outcomes
from benchmarks.efficiency import geometric_mean
from benchmarks.timing import command, print_table, timed
from nattack_core import OnnxModel, attack
from nattack_core.querying.problem import build_problem
from nattack_core.request import Request


def search(case, *, uint8=False, device="cpu", **options):
    images = case.images if uint8 else case.floats()
    settings = {"eps": case.eps, "norm": case.norm, "device": device, "progress": False}
    return attack(case.model, images, case.labels, **settings, **options)


def clocked(function, *arguments, **options):
    """Return the call's result, and its wall and CPU seconds. A busy machine inflates the first."""
    start = time.process_time()
    result, wall = timed(function, *arguments, **options)
    return result, np.array([wall, time.process_time() - start])


def survivors(result):
    return int(np.isin(result.status, ("not_broken", "inconclusive")).sum())


def apgd(network, case, threads, device="cpu"):
    """Return the survivors of APGD-CE and then targeted APGD, and the gradients that they took."""
    import torch
    from pyautoattack.autopgd_base import APGDAttack, APGDAttack_targeted

    torch.set_num_threads(threads)
    gradients = []

    def predict(x):
        if x.requires_grad and torch.is_grad_enabled():
            gradients.append(len(x))
        return network(x)

    images = torch.tensor(case.floats(), device=device).permute(0, 3, 1, 2).contiguous()
    labels = torch.tensor(case.labels, device=device)
    norm = {"linf": "Linf", "l2": "L2"}[case.norm]
    for kind in (APGDAttack, APGDAttack_targeted):  # 100 steps each, and nine targets
        if len(images):
            found = kind(predict, norm=norm, eps=case.eps, device=device).perturb(images, labels)
            with torch.no_grad():
                right = network(found).argmax(1) == labels
            images, labels = images[right], labels[right]
    return len(images), sum(gradients)


def converted(path):
    import onnx2torch

    return onnx2torch.convert(onnx.load(path)).eval().requires_grad_(False)


def shared_case(model, data, rows, eps, threads, norm="linf"):
    images, labels = (values[rows] for values in data_set(data))
    return cases.Case(OnnxModel(model_path(model), threads=threads), images, labels, eps, 0, norm)


def against_apgd(name, case, threads, device):
    """Yield the table's rows, and return our survivors, APGD's, and the ratio of gradients.

    Our time includes loading the file and building its backward graph. The peer's leaves out
    importing PyTorch and converting the model.
    """
    network, options = (
        converted(case.model.path).to(device),
        {"strategy": "gradient", "device": device},
    )
    if device != "cpu":  # both sides load their GPU libraries and kernels on first use
        first = case.rows(slice(2))
        search(dataclasses.replace(first, model=OnnxModel(case.model.path)), **options)
        apgd(network, first, threads, device)
    ours, seconds = clocked(search, case, **options)
    on_grid = survivors(search(case, uint8=True, **options))
    (theirs, steps), their_seconds = clocked(apgd, network, case, threads, device)
    left, spent = survivors(ours), ours.gradient_steps.sum()
    yield f"{name}: survivors of {len(case.labels)}", f"{left}, APGD {theirs}", "at most 1 more"
    yield f"{name}: survivors on the 8-bit grid", str(on_grid), "at most 2 more than on floats"
    yield f"{name}: gradients", f"{spent:,}, APGD {steps:,}: {steps / spent:.1f}×", "10×"
    for clock, own, peer in zip(("wall", "CPU"), seconds, their_seconds, strict=True):
        yield f"{name}: {clock} seconds", f"{own:.1f}, APGD {peer:.1f}: {peer / own:.1f}×", "10×"
    return left, theirs, steps / spent


def tasks(threads, device="cpu"):
    figures = []
    for name, spec in json.loads((DATA / "gradient_reference.json").read_text()).items():
        given = (spec[key] for key in ("model", "data", "rows", "eps"))
        case = shared_case(*given, threads, spec["norm"])
        figures.append((yield from against_apgd(name, case, threads, device)))
    ours, theirs, ratios = zip(*figures, strict=True)
    yield "all tasks: survivors", f"{sum(ours)}, APGD {sum(theirs)}", "no more"
    yield "all tasks: fewer gradients", f"{geometric_mean(ratios):.1f}×", "20×"


def on_gpu(threads):
    return tasks(threads, "cuda")


def counted_model(model, images):
    return build_problem(Request(model, images, strategy="gradient", device="cpu")).model


def through_our_gradients(case):
    """Return a PyTorch function of the model's logits, for files that onnx2torch cannot convert."""
    import torch

    model = counted_model(case.model, case.images)

    class Logits(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.fed = model.connection.feed.apply(x.detach().contiguous().numpy())
            return torch.tensor(model.search(context.fed).logits)

        @staticmethod
        def backward(context, weights):
            return torch.tensor(model.differentiate(context.fed, weights.numpy()).gradients)

    return Logits.apply


def wild(threads):
    """Attack third-party files at half of their usual radius, which leaves survivors."""
    for name, case in cases.wild_cases(threads):
        case = dataclasses.replace(case.rows(slice(30)), eps=case.eps / 2)
        ours = search(case, strategy="gradient")
        theirs, steps = apgd(through_our_gradients(case), case, threads)
        figure = f"{survivors(ours)}, APGD {theirs}; {steps / ours.gradient_steps.sum():.1f}×"
        yield f"{name}: survivors of {len(case.labels)}; fewer gradients", figure, ""


def vnncomp(threads):
    for verdict, target in (("sat", "at least 27"), ("unsat", "0")):
        broken = vnncomp_outcomes(verdict)
        yield f"default run: {verdict} rows broken", f"{sum(broken)} of {len(broken)}", target


def default_run(name, case):
    """Yield the check's cost, and return the result. The second call only adds the check."""
    with tempfile.TemporaryDirectory() as folder:
        _, queries = clocked(search, case, uint8=True, run_dir=folder, gradients=False)
        result, check = clocked(search, case, uint8=True, run_dir=folder)
    for clock, added, base in zip(("wall", "CPU"), check, queries, strict=True):
        yield f"{name}: the check's {clock} time", f"{added / base:.1%} of {base:.0f} s", "10 %"
    return result


def randomised(threads):
    case = shared_case("cifar10_rse_resnet20_stochastic", "cifar10", slice(40), 8 / 255, threads)
    result = yield from default_run("randomised", case)
    broken, by_queries = result.success.sum(), (result.found_by == "queries").sum()
    figure = f"{broken} of {result.clean_correct.sum()}, {by_queries} by queries"
    yield "randomised: broken, of those that were right", figure, "65 %"


def overhead(threads):
    case = shared_case("cifar10_adv2_resnet4b", "cifar10", slice(100), 4 / 255, threads)
    yield from default_run("robust-small", case)


def autoattack(threads):
    """A default run, and gradients alone, beside AutoAttack's standard suite."""
    import torch
    from pyautoattack import AutoAttack

    case = shared_case("cifar10_adv8_resnet20", "cifar10", slice(1000), 8 / 255, threads)
    sample, network = case.rows(slice(20)), converted(case.model.path)
    images, labels = torch.tensor(sample.floats()).permute(0, 3, 1, 2), torch.tensor(sample.labels)
    torch.set_num_threads(threads)
    suite = AutoAttack(network, norm="Linf", eps=case.eps, version="standard", device="cpu")
    (found, _), seconds = timed(suite.run_standard_evaluation, images.contiguous(), labels)
    left = int((network(found).argmax(1) == labels).sum())
    yield "AutoAttack, 20 images", f"{left} survivors in {seconds:.0f} s", ""
    for title, rows, options in (
        ("default, 20 images", sample, {}),
        ("gradients alone, 20 images", sample, {"strategy": "gradient"}),
        ("gradients alone, 1,000 images", case, {"strategy": "gradient"}),
    ):
        result, seconds = timed(search, rows, uint8=True, **options)
        yield title, f"{survivors(result)} survivors in {seconds:.0f} s", ""


def scale(threads):
    """Run the command on a usual number of images and on ten times as many, and save each run."""
    with np.load(DATA / "cifar10_train.npz") as data:
        images, labels = data["images"], data["labels"]
    for eps, count in (("4/255", 1000), ("4/255", 10_000), ("smallest", 100), ("smallest", 1000)):
        with tempfile.TemporaryDirectory() as folder:
            np.savez(file := f"{folder}/images.npz", images=images[:count], labels=labels[:count])
            start = os.times()
            _, megabytes = command(
                "run", model_path("cifar10_adv2_resnet4b"), file, f"--eps={eps}", "--device=cpu",
                "--strategy=gradient", f"--threads={threads}", f"--out={folder}/run",
            )  # fmt: skip
            seconds = sum(os.times()[2:4]) - sum(start[2:4])
        yield (
            f"{count:,} images, eps {eps}",
            f"{seconds:.0f} CPU seconds, {megabytes:.0f} MB",
            "linear",
        )


PARTS = {
    part.__name__: part for part in (tasks, wild, vnncomp, randomised, overhead, scale, autoattack)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", choices=[*PARTS, "on_gpu"])
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    parts = [PARTS.get(name, on_gpu) for name in options.parts or PARTS]
    print_table(row for part in parts for row in part(options.threads))


if __name__ == "__main__":
    main()
