"""Each experiment yields the rows of a table, its header first, or draws a figure."""

import numpy as np
import torch
from matplotlib import colormaps
from matplotlib.figure import Figure

from benchmarks.defences.training import narrowed
from benchmarks.paper.ablation import RETUNED, STEPS
from benchmarks.paper.lab import Row
from benchmarks.paper.published import ABLATION, published
from nattack_core.analysis.transfer import outcomes
from nattack_core.kernels.margin import margins
from nattack_core.report.figures import draw_success, save_transfer_matrix
from nattack_core.report.statistics import interval
from nattack_core.strategies.nattack_paper import NattackPaper

BLACK_BOX = ("auto", "square", "ql", "zoo", "nattack-paper")


def cell(found, row, theirs=None):
    """Per cent [95 % interval], the single-draw rate where it applies, and the paper's figure."""
    low, high = interval(found["success"].sum(), len(found["success"]))
    text = f"{100 * found['success'].mean():.0f} [{100 * low:.0f}–{100 * high:.0f}]"
    text += f" / {100 * found['lucky'].mean():.0f}" if row.defence.randomised else ""
    return text + ("" if theirs is None else f" *{theirs:g}*")


def checked_cell(row):
    return "no gradients" if row.problem.model.backward_failure() else cell(row.checked(), row)


def proof(rows):
    yield (
        "Defence",
        "Form",
        "Noise",
        "Clean accuracy",
        "In the paper",
        "Fooled by narrow",
        "Fooled by full",
    )
    for row in rows:
        twin = "vanilla_imagenet" if row.defence.data == "imagenet" else "vanilla_cifar"
        plain = Row(twin, row.size, row.out.parent)
        indices = np.arange(len(row.all_images))[: row.size.proof_images]

        def measure(row=row, plain=plain, indices=indices):
            def right(model):
                scores = model.problem.model.judge(row.all_images[indices])
                return scores.argmax(axis=1) == row.all_labels[indices]

            def examples():
                full = plain.bpda(indices, 10, stop=False)[0]
                arrays = row.all_images[indices], full, row.all_labels[indices]
                narrow = narrowed(plain.module, *map(torch.tensor, arrays))
                return {"narrow": narrow.numpy(), "full": full}

            made, clean = plain.kept("examples", examples), right(row)
            both, labels = clean & right(plain), row.all_labels[indices]
            scores = (row.problem.model.judge(made[kind][both]) for kind in ("narrow", "full"))
            fooled = [margins(s, labels[both], False, row.defence.reject_class) < 0 for s in scores]
            return {"shares": np.array([clean.mean(), *np.mean(fooled, axis=1)])}

        clean, *fooled = (f"{100 * share:.0f}" for share in row.kept("proof", measure)["shares"])
        form, noise = (
            "ONNX" if row.defence.exportable else "callable",
            "yes" * row.defence.randomised,
        )
        yield row.defence.title, form, noise, clean, f"{published(row.name, 'accuracy'):g}", *fooled


def with_second_pass(row):
    found = row.black_box("nattack-paper", "nattack-paper")
    if (left := ~found["success"]).any():
        more = row.black_box("second-pass", NattackPaper(**RETUNED), left)
        found["lucky"][left] |= more["lucky"]
        found["success"][left], found["adversarial"][left] = more["success"], more["adversarial"]
        found["seconds"] += more["seconds"]
    return found


def default_run(rows):
    yield "Defence", "`auto`", "with the gradient check"
    for row in rows:
        checked = checked_cell(row)
        yield row.defence.title, cell(row.black_box("auto", "auto"), row), checked


def table1(rows):
    yield (
        "Defence",
        "Images × queries",
        *(f"`{name}`" for name in BLACK_BOX),
        "with second pass",
        "BPDA",
        "`auto` and the gradient check",
        "`boundary`",
    )
    for row in rows:
        theirs = {name: published(row.name, name) for name in (*BLACK_BOX, "bpda", "boundary")}
        final = theirs.pop("nattack-paper")
        yield (
            row.defence.title,
            f"{len(row.chosen)} × {row.budget:,}",
            *(cell(row.black_box(name, name), row, theirs.get(name)) for name in BLACK_BOX),
            cell(with_second_pass(row), row, final),
            cell(row.white_box(), row, theirs["bpda"]),
            checked_cell(row),
            cell(row.black_box("boundary", "boundary"), row, theirs["boundary"])
            if theirs["boundary"]
            else "",
        )


def published_settings(rows):
    """Run the paper's attack alone, which is what fits at the paper's own budget."""
    yield "Defence", "Images × queries", "`nattack-paper`"
    for row in rows:
        found, theirs = row.black_box(name := "nattack-paper", name), published(row.name, name)
        yield row.defence.title, f"{len(row.chosen)} × {row.budget:,}", cell(found, row, theirs)


def ablation(rows):
    yield "Defence", *(title for title, _ in STEPS.values())
    for row in (row for row in rows if row.name in ABLATION):
        steps = zip(STEPS.items(), ABLATION[row.name], strict=True)
        yield (
            row.defence.title,
            *(cell(row.black_box(name, s), row, p) for (name, (_, s)), p in steps),
        )


def table2(rows):
    yield "Defence", "BPDA", "`nattack-paper`", "`auto`"
    for row in rows:
        runs = row.white_box(), with_second_pass(row), row.black_box("auto", "auto")
        times = (
            f"{r['seconds'] / r['success'].sum():.2g}" if r["success"].any() else "–" for r in runs
        )
        yield row.defence.title, *times


def figure1(rows):
    rows = [row for row in rows if row.defence.data == "cifar10"]
    figure = Figure((11, 4), dpi=90, layout="constrained")
    by_step, by_query = figure.subplots(1, 2)

    def counts(row, name):
        found = row.black_box(name, name)
        return np.sort(np.where(found["success"], found["queries"], np.inf))

    for row, colour in zip(rows, (*colormaps["tab10"].colors, "black"), strict=False):
        steps = np.arange(row.budget // 300 + 1)
        shares = (counts(row, "nattack-paper") <= 1 + 300 * steps[:, None]).mean(axis=1)
        by_step.plot(steps, 100 * shares, color=colour, label=row.defence.title)
        for name, style in (("nattack-paper", "-"), ("ql", "--")):
            draw_success(by_query, {name: counts(row, name)}, row.budget)
            by_query.lines[-1].set(color=colour, linestyle=style)
    by_step.set(xlabel="steps of nattack-paper", ylabel="broken, %", ylim=(0, 102))
    by_query.set(
        xlim=(30, max(row.budget for row in rows)), title="nattack-paper (solid), QL (dashed)"
    )
    figure.legend(*by_step.get_legend_handles_labels(), loc="outside right", frameon=False)
    figure.savefig(path := rows[0].out.parent / "paper-success.png")
    yield (f"The figure is {path}",)


def figure2(rows):
    rows = [row for row in rows if row.defence.data == "cifar10"]
    titles = [row.defence.title for row in rows]
    yield (
        "Examples of",
        "Mean transfer to another model",
        "to the undefended one",
        "from it",
        "Figure",
    )
    for name, method in (("bpda", Row.white_box), ("nattack", with_second_pass)):
        rates = np.array([_transferred(row, name, method(row), rows) for row in rows])
        save_transfer_matrix(
            path := rows[0].out.parent / f"paper-transfer-{name}.png", rates, titles, titles
        )
        np.fill_diagonal(rates, np.nan)
        plain = titles.index("Vanilla CIFAR") if "Vanilla CIFAR" in titles else 0
        parts = (part[np.isfinite(part)] for part in (rates, rates[:, plain], rates[plain]))
        yield name, *(f"{part.mean():.0%}" if part.size else "–" for part in parts), str(path)


def _transferred(source, name, found, targets):
    indices, examples = source.chosen[found["success"]], found["adversarial"][found["success"]]

    def share(target):
        if not len(indices):
            return {"share": np.nan}
        right = outcomes(target.problem, indices, source.all_images[indices], clean=True)
        fooled = outcomes(target.problem, indices, examples)[right]
        return {"share": fooled.mean() if right.any() else np.nan}

    return [source.kept(f"{name}-to-{t.name}", lambda t=t: share(t))["share"] for t in targets]
