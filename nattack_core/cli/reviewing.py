"""These commands work on saved runs."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import Any

import click
import numpy as np

from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.analysis import transfer as replay
from nattack_core.analysis.verify import verify_run
from nattack_core.cli import options
from nattack_core.errors import InputError
from nattack_core.runs.storage import disk, saving
from nattack_core.runs.storage.folder import Folder

_MOST_SHOWN = 20


@click.command()
@click.argument("run_dir", metavar="DIR")
def report(run_dir: str) -> None:
    """Write the report.html of the run in DIR."""
    saved = Folder.finished(run_dir)
    with disk.claimed(run_dir):
        click.echo(f"The report is {saving.write_report(saved, saved.result())}")


@click.command()
@click.argument("run_dir", metavar="DIR")
@click.option("--model", metavar="FILE", help="The ONNX file, if it is not where the run left it.")
@options.as_json
def verify(run_dir: str, model: str | None, as_json: bool) -> int:
    """Check every claim of the run in DIR, and exit with 1 if one fails."""
    found = verify_run(run_dir, model)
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
@click.argument("paths", nargs=-1, required=True, metavar="RUN_DIR... [MODEL]...")
@click.option("--model", "models", metavar="FILE", multiple=True, help="A further model.")
@options.preprocessing
@options.trust
@options.device
@options.picture_folder
@options.as_json
def transfer(
    paths: tuple[str, ...],
    models: tuple[str, ...],
    trust_preprocessing: bool,
    device: str,
    folder: Path,
    as_json: bool,
    **preprocessing: Any,
) -> None:
    """Replay each run's examples against each run's model and any further ones.

    The preprocessing options are for the further models.
    """
    from nattack_core.report.figures import save_transfer_matrix

    files = [path for path in paths if Path(path).is_file() or path.lower().endswith(".onnx")]
    if not (runs := [path for path in paths if path not in files]):
        raise InputError("no run directory was given; name one that --out made")
    further = {name: OnnxModel(name, **preprocessing) for name in (*files, *models)}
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


def _brief(paths: list[str]) -> list[str]:
    """Return each path's last part, unless two share theirs."""
    names = [Path(path).resolve().name for path in paths]
    return names if len(set(names)) == len(names) else paths
