"""These commands attack a model."""

from __future__ import annotations

import contextlib
import json
from pathlib import Path
from typing import Any

import click
import numpy as np

from nattack_core import demo as assets
from nattack_core import strategies
from nattack_core.api import attack, run_request
from nattack_core.cli import options
from nattack_core.errors import InputError
from nattack_core.report import words
from nattack_core.request import Request
from nattack_core.results.status import Status
from nattack_core.runs.storage.disk import holds_run
from nattack_core.runs.storage.folder import REPORT
from nattack_core.strategies.base import Strategy
from nattack_core.strategies.starts.prior import Prior
from nattack_core.threat.region import SMALLEST

_RADII = options.Parsed(
    "numbers",
    lambda text: SMALLEST if text.lower() == SMALLEST else options.RADII.convert(text, None, None),
    "8/255",
)


@click.command()
@options.model
@click.argument("images")
@options.images
@click.option(
    "--eps", type=_RADII, help="A radius, several, or smallest; 8/255 by default under linf."
)
@click.option(
    "--mask", metavar="FILE", help="Only these pixels may change: a picture or a .npy file."
)
@options.strategy
@options.search
@click.option("--out", "run_dir", metavar="DIR", help="Save the run here. Repeat to resume.")
@click.option("--prior", metavar="FILE", help="Start from what an earlier run's pilot learned.")
@click.option(
    "--save-prior",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Save what the pilot learned.",
)
@click.option("--init", metavar="FILE", help="Start from a regressor that learn-init wrote.")
@click.option("--workers", type=int, help="Spread the run over this many local processes.")
@click.option("--scheduler", metavar="ADDRESS", help="Spread the run over this Dask cluster.")
@click.option("--fail-under", type=options.NUMBER, help="Exit with 1 if robust accuracy is lower.")
@click.option(
    "--gradients/--no-gradients",
    default=None,
    help="Check the survivors with gradients; by default, under the strategy auto.",
)
@options.surrogates
@options.as_json
def run(as_json: bool, save_prior: Path | None, **arguments: Any) -> int:
    """Attack MODEL on IMAGES.

    MODEL is an ONNX file, a Hugging Face or timm folder, or the URL of a served model.
    IMAGES is a folder, a picture, a .npy or a .npz file.
    """
    request = Request(**arguments)
    if save_prior:
        _require_free_for_prior(save_prior, arguments["prior"], request.run_dir)
    result = run_request(request)
    click.echo(json.dumps(result.summary()) if as_json else result)
    if request.run_dir and not as_json:
        click.echo(f"The report is {Path(request.run_dir, REPORT)}")
    if save_prior:
        if result.prior is None:
            raise InputError(f"{result.strategy} learns no prior; leave --save-prior out")
        result.prior.save(save_prior)
    if request.fail_under is None or result.gate is None or result.gate["passed"]:
        return 0
    if result.gate.get("undecided"):
        raise InputError(f"the gate is {words.gate(result)}")
    click.echo(words.gate(result), err=True)
    return options.CHECK_FAILED


def _require_free_for_prior(path: Path, given: str | None, run_dir: Any) -> None:
    """Only an earlier prior is replaced, and not one that this run reads or keeps."""
    if run_dir and path.resolve().is_relative_to(Path(run_dir).resolve()):
        raise InputError(
            f"{path} lies in the run's folder, which keeps its own prior; name another"
        )
    if not path.parent.is_dir():
        raise InputError(f"the folder of {path} does not exist; create it first")
    if path.exists():
        with contextlib.suppress(InputError):
            if (
                Prior.load(path)
                and not (given and path.samefile(given))
                and not holds_run(path.parent)
            ):
                return
        raise InputError(f"--save-prior would overwrite {path}; name a new file")


@click.command()
@options.model
@click.argument("images")
@options.images
@options.eps
@click.option(
    "--strategies",
    "--strategy",
    "names",
    default="auto,nattack,square",
    show_default=True,
    help="The searches to run.",
)
@options.search
@options.picture_folder
@options.as_json
def compare(names: str, folder: Path, as_json: bool, **arguments: Any) -> None:
    """Run several strategies on the same scores, and draw success against queries."""
    from nattack_core.report.figures import save_success_curves

    searches = {name.strip(): strategies.resolve(name.strip()) for name in names.split(",")}
    arguments["max_queries"] = (
        Strategy.default_budget if arguments["max_queries"] is None else arguments["max_queries"]
    )
    path = options.picture_path(folder, "nattack-compare.png", arguments["images"])
    results = {
        name: attack(strategy=search, gradients=False, **arguments)
        for name, search in searches.items()
    }
    curves = {name: result.queries_to_success for name, result in results.items()}
    save_success_curves(path, {"": (curves, arguments["max_queries"])})
    if as_json:
        summaries = {name: result.summary() for name, result in results.items()}
        click.echo(json.dumps({"strategies": summaries, "picture": str(path)}))
        return
    click.echo(
        f"{'strategy':<15}{'broken':>12}{'inconclusive':>14}{'median queries':>16}{'all queries':>14}"
    )
    for name, result in results.items():
        broken, unclear = (
            f"{result.success.sum()} of {len(curves[name])}",
            result.count(Status.INCONCLUSIVE),
        )
        median = np.median(curves[name]) if len(curves[name]) else np.inf
        middle = f"{median:,.0f}" if np.isfinite(median) else "not reached"
        click.echo(f"{name:<15}{broken:>12}{unclear:>14}{middle:>16}{result.total_queries:>14,}")
    click.echo(f"The curves are in {path}")


@click.command()
@options.picture_folder
@options.device
@options.as_json
def demo(folder: Path, device: str, as_json: bool) -> None:
    """Attack the bundled Fashion-MNIST classifier and draw the result."""
    from nattack_core.demo.picture import draw

    folder.mkdir(parents=True, exist_ok=True)
    result = attack(
        assets.MODEL, assets.IMAGES, eps=assets.EPS, max_queries=assets.MAX_QUERIES, device=device
    )
    path = folder / "nattack-demo.png"
    with np.load(assets.IMAGES) as data:
        draw(data["images"], result).save(path)
    if as_json:
        click.echo(json.dumps({**result.summary(), "picture": str(path)}))
    else:
        click.echo(f"{result}\nThe picture is {path}")
