"""Wall time on a CPU: against the peers, across strategies and sizes, and through each interface.

python -m benchmarks.speed [PART ...]
"""

import itertools
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import cases, networks
from benchmarks.data import data_set, model_path
from benchmarks.efficiency import geometric_mean
from benchmarks.graphs import as_floats, plain_session
from benchmarks.timing import best_seconds, command, print_table, timed
from nattack_core import OnnxModel, attack, learn_distribution, load_run, strategies
from nattack_core.analysis.check import stand_in_images
from nattack_core.analysis.throughput import own_labels

ROUNDS = 3


class Bare:
    """A default session, at the best of several batch sizes."""

    def __init__(self, path, images):
        self._run = plain_session(path)
        sizes = (16, 64, 256) if images[0].size < 10**4 else (1, 4, 16)
        batches = (np.resize(as_floats(images), (size, *images.shape[1:])) for size in sizes)
        self._batch = min(batches, key=lambda b: best_seconds(lambda: self._run(b), 0.5) / len(b))

    def rate(self, seconds=0.3):
        """Rows a second, kept up for that long."""
        self._run(self._batch)
        start, rows = time.perf_counter(), 0
        while (spent := time.perf_counter() - start) < seconds:
            rows += len(self._run(self._batch))
        time.sleep(0.05)  # its threads spin for a while
        return rows / spent

    def share(self, run):
        """The median over rounds of an attack's rate, over the better bare rate on either side.

        A shared machine's speed drifts, so only neighbouring timings are compared.
        """
        after, shares = self.rate(), []
        for _ in range(ROUNDS):
            result, seconds = timed(run)
            before, after = after, self.rate()
            shares.append(result.total_queries / seconds / max(before, after))
        return np.median(shares)


def peers(folder, title="pyautoattack"):
    """The peer runs Square at its best setting; we get the least budget that breaks as many."""
    from benchmarks.peers import art_square, package_square

    peer, figures = {"pyautoattack": package_square, "ART": art_square}[title], []
    for name, spec in cases.reference().items():
        case, wanted = cases.task(name, None), len(spec["square_best"])
        budget = int(min(case.run(0)[wanted - 1], case.budget))
        found, ours = timed(partial(case.run, 0, budget=budget))
        p_init = 0.3 if case.norm == "linf" else 0.05
        theirs = timed(partial(peer, case, p_init, 0))[1]
        figures.append(theirs / ours)
        broken = f"{np.isfinite(found).sum()} broken for {wanted}"
        yield (
            f"the peer's time over ours, {name}",
            f"{figures[-1]:.1f} (ours {ours:.1f} s, {title} {theirs:.1f} s; {broken})",
            "2",
        )
    yield "the same, geometric mean", f"{geometric_mean(figures):.1f}", "3"


def art(folder):
    return peers(folder, "ART")


def shares(folder, names=("auto",)):
    """The strategies on each model, under both norms, on floats and on `uint8`."""
    models = {
        "cifar10_adv2_resnet4b": (model_path("cifar10_adv2_resnet4b"), 100, 601, "0.5"),
        "ResNet-20 at 28 pixels": (networks.resnet20(folder / "a.onnx", 28), 16, 301, ""),
        "ResNet-18 at 224": (networks.resnet18(folder / "b.onnx", 224), 4, 64, "0.90"),
        "ResNet-18 at 299": (networks.resnet18(folder / "c.onnx", 299), 1, 128, "0.90"),
    }
    for title, (path, count, budget, goal) in models.items():
        model = OnnxModel(path)
        floats = stand_in_images(model, count)
        if title.startswith("cifar10"):
            floats = as_floats(data_set("cifar10")[0][:count]).transpose(0, 3, 1, 2).copy()
        bare, kinds = Bare(path, floats), (floats, np.rint(floats * 255).astype(np.uint8))
        # So small that most searches last to their budget. Under L2 that is 0.4 of a grey level.
        radii = {"linf": 1 / 255, "l2": 0.4 / 255 * floats[0].size ** 0.5}
        for name in names:
            cells = []
            for (norm, eps), images in itertools.product(radii.items(), kinds):
                labels, options = (
                    own_labels(model, images, "cpu"),
                    {**cases.QUERIES_ALONE, "eps": eps},
                )
                run = partial(attack, model, norm=norm, strategy=name, device="cpu", **options)
                run(images[:1], labels[:1], max_queries=2)
                share = bare.share(partial(run, images, labels, max_queries=budget))
                cells.append(f"{share:.2f} ({norm}, {images.dtype})")
            yield f"share of the bare rate, {title}, `{name}`", ", ".join(cells), goal


def other_shares(folder):
    return shares(folder, [name for name in strategies.names() if name not in ("auto", "gradient")])


def each_interface(path, images, eps, budget, out):
    """images: NHWC. The command saves its run in `out`."""
    run, options = plain_session(path), {"eps": eps, "max_queries": budget, **cases.QUERIES_ALONE}
    np.save(file := out.with_suffix(".npy"), images)
    result, direct = timed(partial(attack, path, images, **options))
    called = timed(
        partial(attack, lambda x: run(x.transpose(0, 3, 1, 2).copy()), images, **options)
    )
    flags = "--eps", eps, "--max-queries", budget, "--no-gradients", "--out", out
    typed = command("run", path, file, *flags)
    return (
        f"{len(images):,} × {images.shape[1]}², {result.total_queries:,} queries: "
        "`attack`, a callable, `run --out`",
        f"{direct:.2f} s, {called[1]:.2f} s, {typed[0]:.2f} s",
        "",
    )


def interfaces(folder):
    photos, path = data_set("imagenet")[0], model_path("imagenet_mobilenetv3_small")
    for count, budget in ((1, 1000), (80, 100)):
        yield each_interface(path, photos[:count], 1 / 255, budget, folder / f"photos{count}")
    images, path = (
        np.tile(data_set("cifar10")[0], (6, 1, 1, 1)),
        model_path("cifar10_adv2_resnet2b"),
    )
    for count, budget in ((1, 1000), (100, 200), (10_000, 6)):
        yield each_interface(path, images[1 : count + 1], 2 / 255, budget, folder / f"run{count}")
    saved = folder / "run10000"
    yield (
        "`load_run` with all examples, of that last run",
        f"{timed(lambda: load_run(saved).adversarial)[1]:.2f} s",
        "",
    )
    other = model_path("cifar10_adv2_resnet4b")
    yield (
        "`transfer` to two models",
        f"{command('transfer', saved, other, '--out', folder)[0]:.2f} s",
        "",
    )
    learned = learn_distribution(path, images[0], eps=16 / 255)
    yield "10,000 draws of a distribution", f"{timed(lambda: learned.sample(10_000))[1]:.2f} s", ""


def starting(folder):
    Image.fromarray(data_set("cifar10")[0][0]).save(picture := folder / "one.png")
    lines = {
        "`nattack --help`": ["--help"],
        "one CIFAR image": ["run", model_path("cifar10_resnet20"), picture],
    }
    imports = min(command(program=("-c", "import numpy, onnxruntime"))[0] for _ in range(7))
    for (title, arguments), goal in zip(lines.items(), ("2", "4"), strict=True):
        seconds = min(command(*arguments)[0] for _ in range(7))
        yield (
            f"{title} over importing NumPy and ONNX Runtime",
            f"{seconds / imports:.1f} ({seconds:.2f} s)",
            goal,
        )
    np.save(
        file := folder / "large.npy", np.random.default_rng(0).random((2, 3, 299, 299), np.float32)
    )
    model = networks.resnet18(folder / "large.onnx", 299)
    np.save(labels := folder / "labels.npy", own_labels(OnnxModel(model), np.load(file), "cpu"))
    peak = command(
        "run",
        model,
        file,
        "--strategy",
        "nattack-paper",
        "--eps",
        "1e-4",
        "--max-queries",
        301,
        "--labels",
        labels,
    )[1]
    yield (
        "peak memory, the paper's population at 299 pixels on ResNet-18",
        f"{peak:.0f} MB",
        "2,000 MB",
    )


PARTS = {part.__name__: part for part in (peers, art, shares, other_shares, interfaces, starting)}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table(row for name in sys.argv[1:] or PARTS for row in PARTS[name](Path(scratch)))
