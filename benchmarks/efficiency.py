"""Queries to success of `auto` against the Square attack: prints a table and draws the curves.

    python -m benchmarks.efficiency [PART ...] [--timm NAME --images FOLDER]

Each finished search is kept in --out, so a run can be stopped, resumed or split by part. Without
the reference data only `unseen` and `fresh` run, on the demo model and on any timm model given.
"""

import argparse
import dataclasses
from pathlib import Path

import numpy as np

from benchmarks import cases
from benchmarks.data import DATA, vnncomp_outcomes
from benchmarks.disguises import DISGUISES
from benchmarks.timing import print_table
from nattack_core.report.figures import save_success_curves
from nattack_core.strategies.square import Square

P_INITS = (0.8, 0.3, 0.05)


def speedup(theirs, ours, budget):
    """Geometric mean of their k-th count over ours, at the ranks where they needed 10 or more."""
    theirs = np.asarray(theirs, float)
    ours = np.where(ours <= budget, ours, 4 * budget)[: len(theirs)]
    counted = (theirs >= 10) & (theirs <= budget)
    return geometric_mean(theirs[counted] / ours[counted])


def geometric_mean(values):
    return float(np.exp(np.log(values).mean())) if len(values) else float("nan")


def broken(counts):
    return np.isfinite(counts).sum()


class Benchmark:
    """Each part yields rows of (measure, figure, target)."""

    def __init__(self, options):
        self.options, self.panels = options, {}
        self.reference = cases.reference()

    def kept(self, name, compute):
        path = self.options.out / f"{name}.npy"
        if not path.exists():
            np.save(path, compute())
        return np.load(path)

    def each_task(self):
        for name, spec in self.reference.items():
            yield name, cases.task(name, self.options.threads), spec["square_best"]

    def ours(self, name, case, seed=0, **options):
        label = "-".join([name, f"auto-seed{seed}", *(f"{k}{v}" for k, v in options.items())])
        return self.kept(label, lambda: case.run(seed, **options))

    def over_seeds(self, name, case, theirs, **options):
        runs = (self.ours(name, case, seed, **options) for seed in range(self.options.seeds))
        return geometric_mean([speedup(theirs, run, case.budget) for run in runs])

    def package(self, name, case, p_inits=P_INITS):
        """At each rank, the best of the settings."""
        from benchmarks.peers import package_square

        runs = [
            self.kept(f"{name}-package{p}", lambda p=p: package_square(case, p, 0)) for p in p_inits
        ]
        return np.min(runs, axis=0)

    def tasks(self):
        figures = []
        for name, case, square in self.each_task():
            figures.append(self.over_seeds(name, case, square))
            ours = self.ours(name, case)
            theirs = np.append(square, np.full(len(ours) - len(square), np.inf))
            self.panels[name] = {"auto": ours, "best-tuned Square": theirs}, case.budget
            detail = f"broken {np.isfinite(ours).sum()}"
            yield f"speed-up, {name}", f"{figures[-1]:.2f} ({detail}, Square {len(square)})", "2.5"
        yield "speed-up, geometric mean", f"{geometric_mean(figures):.2f}", "4"

    def single(self):
        for name, case, square in self.each_task():

            def one_by_one(case=case):
                return np.sort([case.rows([i]).run(seed=i)[0] for i in range(len(case.labels))])

            ratio = speedup(square, self.kept(f"{name}-single", one_by_one), case.budget)
            yield f"one image per call, {name}", f"{ratio:.2f}", "1.5"

    def uint8(self):
        for name, case, square in self.each_task():
            usual = self.over_seeds(name, case, square)
            ratio = self.over_seeds(name, case, square, uint8=True) / usual
            yield f"speed-up on uint8 over float, {name}", f"{ratio:.2f}", "0.9 to 1.1"

    def beside_square(self, models, goal_each, goal):
        figures = []
        for name, case in models:
            ours, theirs = self.ours(name, case), self.package(name, case)
            figures.append(self.over_seeds(name, case, theirs))
            if not self.reference:
                self.panels[name] = {"auto": ours, "best-tuned Square": theirs}, case.budget
            counts = f"broken {broken(ours)} of {len(ours)}, Square {broken(theirs)}"
            yield f"speed-up, {name}", f"{figures[-1]:.2f} ({counts})", goal_each
        mean = geometric_mean([figure for figure in figures if figure > 0])
        yield "speed-up, geometric mean of these", f"{mean:.2f}", goal

    def unseen(self):
        threads = self.options.threads
        models = [("demo", cases.demo_case(threads)), *cases.wild_cases(threads)]
        return self.beside_square(models, "1.8", "3")

    def fresh(self):
        from benchmarks.peers import timm_model

        options = self.options
        models = ((name, timm_model(name, options.out, options.threads)) for name in options.timm)
        photos = ((n, cases.photo_case(m, options.images, options.photos)) for n, m in models)
        return self.beside_square(photos, "2.5", "5")

    def labels(self):
        """The model returns only its class. The peer is the better of RayS and ADBA at each rank."""
        figures = []
        for name, spec in cases.reference("label").items():
            case = cases.task(name, self.options.threads, "label")
            case, name = case.behind(DISGUISES["the class alone"]), f"label-{name}"
            figures.append(self.over_seeds(name, case, spec["best"]))
            counts = f"broken {broken(self.ours(name, case))}, the peer {len(spec['best'])}"
            yield f"speed-up, {name}", f"{figures[-1]:.2f} ({counts})", "2"
        yield "speed-up, geometric mean", f"{geometric_mean(figures):.2f}", "8"

    def disguises(self):
        case = cases.task("vanilla-l2", self.options.threads).rows(slice(30))
        case = dataclasses.replace(case, norm="linf", eps=4 / 255, budget=2000)
        for number, (title, disguise) in enumerate(DISGUISES.items()):
            ours = self.ours(f"disguise{number}", case.behind(disguise))
            yield title, f"broken {broken(ours)} of 30, median {np.median(ours):.0f} queries", ""

    def sticker(self):
        """The central 6×6 pixels may take any value. The peer is our `square` under that mask."""
        case = cases.task("vanilla", self.options.threads).rows(slice(40))
        case, mask = (
            dataclasses.replace(case, eps=1.0, budget=600),
            np.pad(np.ones((6, 6), bool), 13),
        )
        theirs = self.kept("sticker-square", lambda: case.run(0, mask=mask, strategy="square"))
        ours = self.kept("sticker-auto", lambda: case.run(0, mask=mask))
        counts = f"broken {broken(ours)} of {len(ours)}, square {broken(theirs)}"
        yield "speed-up, sticker", f"{speedup(theirs, ours, case.budget):.2f} ({counts})", "2"

    def targeted(self):
        from benchmarks.peers import reachable_by_pgd

        case = cases.task("vanilla", self.options.threads).aimed().rows(slice(60))
        ratio = self.over_seeds("aimed-vanilla", case, self.package("aimed-vanilla", case))
        yield "speed-up, targeted, vanilla", f"{ratio:.2f}", "3"
        for name in ("vanilla", "robust-small", "mnist"):
            case = (
                cases.task(name, self.options.threads)
                .aimed()
                .rows(slice(60 if name == "vanilla" else 200))
            )
            known = case.rows(self.kept(f"pgd-{name}", lambda case=case: reachable_by_pgd(case)))
            found = np.isfinite(self.ours(f"known-{name}", known, budget=10_000))
            yield (
                f"targets that PGD reaches, found, {name}",
                f"{found.sum()} of {len(found)}",
                "80 %",
            )

    def long(self):
        for name, case, _ in self.each_task():
            case = case.rows(slice(len(case.labels) // 3))
            ours = self.ours(f"third-{name}", case, budget=5000)
            theirs = self.kept(
                f"third-{name}-square", lambda c=case: c.run(0, budget=5000, strategy=Square(0.3))
            )
            counts = (
                f"{np.isfinite(ours).sum()} of {len(ours)} (square {np.isfinite(theirs).sum()})"
            )
            yield f"broken at 5,000 queries, {name}", counts, "no fewer"

    def square(self):
        for name in ("vanilla", "mnist", "vanilla-l2"):
            case, theirs = (
                cases.task(name, self.options.threads),
                self.reference[name]["square_default"],
            )
            ours = (
                self.kept(f"{name}-square", lambda c=case: c.run(0, strategy="square")) - 1
            )  # the clean query
            ratio = speedup(theirs[: np.isfinite(ours).sum()], ours, case.budget)
            yield f"the package's queries over our square's, {name}", f"{ratio:.2f}", "0.85 to 1.15"

    def vnncomp(self):
        for verdict, target in (("sat", "22"), ("unsat", "0")):
            broken = self.kept(
                f"vnncomp-{verdict}",
                lambda verdict=verdict: vnncomp_outcomes(verdict, gradients=False),
            )
            yield f"verifiers' {verdict} rows broken", f"{broken.sum()} of {len(broken)}", target


PARTS = ("tasks", "single", "uint8", "unseen", "targeted", "long", "square", "vnncomp")
PARTS += ("fresh", "labels", "disguises", "sticker")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", help=f"any of: {' '.join(PARTS)}")
    parser.add_argument(
        "--timm", action="append", default=[], help="a timm model that takes 224×224"
    )
    parser.add_argument("--images", type=Path, default=DATA / "imagenet", help="photos for --timm")
    parser.add_argument("--photos", type=int, default=12, help="how many of them")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--threads", type=int)
    parser.add_argument("--out", type=Path, default=Path("build/efficiency"))
    options = parser.parse_args()
    available = PARTS if DATA.is_dir() else ("unseen", "fresh")
    if missing := set(options.parts) - set(available):
        parser.error(
            f"{min(missing)} is unknown or needs the reference data; choose from {available}"
        )
    options.out.mkdir(parents=True, exist_ok=True)
    benchmark = Benchmark(options)
    print_table(row for part in options.parts or available for row in getattr(benchmark, part)())
    if benchmark.panels:
        save_success_curves(options.out / "efficiency.png", benchmark.panels)
        print(f"\nThe curves are in {options.out / 'efficiency.png'}")


if __name__ == "__main__":
    main()
