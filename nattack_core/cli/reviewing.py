"""These commands work on saved runs."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

import click
import numpy as np

from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.adapters.models.served_address import is_url
from nattack_core.adapters.models.served_model import ServedModel
from nattack_core.adapters.models.served_stored import StoredServed
from nattack_core.analysis import transfer as replay
from nattack_core.analysis.diff import diff_runs
from nattack_core.analysis.verify import verify_run
from nattack_core.cli import options
from nattack_core.errors import InputError
from nattack_core.runs.storage import disk, saving
from nattack_core.runs.storage.folder import Folder

_MOST_SHOWN = 20
_DIFF_PAGE = "nattack-diff.html"


@click.command()
@click.argument("run_dir", metavar="DIR")
def report(run_dir: str) -> None:
    """Write the report.html of the run in DIR."""
    saved = Folder.finished(run_dir)
    with disk.claimed(run_dir):
        click.echo(f"The report is {saving.write_report(saved, saved.result())}")


@click.command()
@click.argument("run_dir", metavar="DIR")
@click.option("--model", metavar="MODEL", help="The file, folder or URL, if it has moved.")
@options.access
@options.as_json
def verify(
    run_dir: str, model: str | None, headers: dict[str, str], rate: float | None, as_json: bool
) -> int:
    """Check every claim of the run in DIR, and exit with 1 if one fails."""
    given: Any = model
    if headers or rate is not None:
        stored = None if model else Folder.finished(run_dir).model
        url = stored.url if isinstance(stored, StoredServed) else model or ""
        if not is_url(url):
            options.refuse_access(headers, rate)
        given = ServedModel(url, headers=headers, rate=rate)
    found = verify_run(run_dir, given)
    if as_json:
        click.echo(json.dumps({"ok": found.ok, **dataclasses.asdict(found)}))
    elif found.ok:
        click.echo(
            f"Verified: the hashes, the totals, {found.images:,} clean images and "
            f"{found.examples:,} examples are as the run claims."
        )
    else:
        more = [f"and {hidden:,} more"] if (hidden := len(found.problems) - _MOST_SHOWN) > 0 else []
        click.echo("\n  ".join(["Not verified:", *found.problems[:_MOST_SHOWN], *more]))
    for note in () if as_json else found.notes:
        click.echo(f"Note: {note}.")
    return 0 if found.ok else options.CHECK_FAILED


@click.command()
@click.argument("run_a")
@click.argument("run_b")
@click.option("--fail-on-drop", is_flag=True, help="Exit with 1 if B is clearly weaker than A.")
@click.option("--eps", type=options.NUMBER, help="The radius to compare, if the runs have several.")
@click.option(
    "--out", "path", type=Path, default=".", metavar="DIR|FILE.html",
    help=f"The page, or the folder of {_DIFF_PAGE}.",
)  # fmt: skip
@options.as_json
def diff(
    run_a: str, run_b: str, fail_on_drop: bool, eps: float | None, path: Path, as_json: bool
) -> int:
    """Compare two runs on the same images, and say whether the model of RUN_B is weaker."""
    found = diff_runs(run_a, run_b, eps=eps)
    page = found.save_page(path if path.suffix.lower() == ".html" else path / _DIFF_PAGE)
    if as_json:
        click.echo(json.dumps({**found.summary(), "page": str(page)}))
    else:
        click.echo(f"{found}\nThe page is {page}")
    if fail_on_drop and found.undecided:
        raise InputError(f"the gate is undecided: {found.undecided}")
    return options.CHECK_FAILED if fail_on_drop and found.dropped else 0


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="RUN_DIR... [MODEL]...")
@click.option("--model", "models", metavar="MODEL", multiple=True, help="A further model.")
@options.preprocessing
@options.access
@options.trust
@options.device
@options.picture_folder
@options.as_json
def transfer(
    paths: tuple[str, ...],
    models: tuple[str, ...],
    headers: dict[str, str],
    rate: float | None,
    trust_preprocessing: bool,
    device: str,
    folder: Path,
    as_json: bool,
    **preprocessing: Any,
) -> None:
    """Replay each run's examples against each run's model and any further ones.

    The preprocessing options, --header-from and --rate are for the further models.
    """
    from nattack_core.report.figures import save_transfer_matrix

    files = list(filter(_names_model, paths))
    if not (runs := [path for path in paths if path not in files]):
        raise InputError("no run directory was given; name one that --out made")
    further = _further_models([*files, *models], preprocessing, headers, rate)
    folder.mkdir(parents=True, exist_ok=True)
    found, picture = (
        replay.transfer(runs, further, device, trust_preprocessing),
        folder / "nattack-transfer.png",
    )
    sources, targets = _brief(found.sources), _brief(found.targets)
    save_transfer_matrix(picture, found.rates, sources, targets)
    if as_json:
        rates = np.where(found.tried, found.rates, None)  # type: ignore[call-overload]
        arrays = {"rates": rates, "fooled": found.fooled, "tried": found.tried}
        lists = {name: array.tolist() for name, array in arrays.items()}
        names = {"sources": found.sources, "targets": found.targets}
        click.echo(json.dumps({**names, **lists, "picture": str(picture)}))
        return
    rows = [["made for \\ against", *targets]]
    for name, fooled, tried in zip(sources, found.fooled, found.tried, strict=True):
        cells = (
            f"{a / b:.0%} of {b}" if b else "none tried" for a, b in zip(fooled, tried, strict=True)
        )
        rows.append([name, *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        click.echo("  ".join(cell.ljust(n) for cell, n in zip(row, widths, strict=True)).rstrip())
    click.echo(f"The matrix is in {picture}")


def _names_model(path: str) -> bool:
    if not Path(path).is_dir():
        return is_url(path) or Path(path).is_file() or path.lower().endswith(".onnx")
    onnx_files = (
        file for pattern in ("*.onnx", "onnx/*.onnx") for file in Path(path).glob(pattern)
    )
    return not disk.holds_run(path) and any(onnx_files)


def _further_models(
    names: list[str], preprocessing: dict[str, Any], headers: dict[str, str], rate: float | None
) -> dict[str, Any]:
    """Return the models by names that hold no secret."""
    urls = filter(is_url, names)
    served = [ServedModel(url, **preprocessing, headers=headers, rate=rate) for url in urls]
    if not served:
        options.refuse_access(headers, rate)
    if headers and len({model.address.origin for model in served}) > 1:
        raise InputError("--header-from would go to several hosts; name one server at a time")
    files = {name: OnnxModel(name, **preprocessing) for name in names if not is_url(name)}
    return files | {model.address.shown: model for model in served}


def _brief(paths: list[str]) -> list[str]:
    """Return each path's last part, unless two share theirs."""
    names = [Path(path).resolve().name for path in paths]
    return names if len(set(names)) == len(names) else paths
