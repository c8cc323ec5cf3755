"""Commands that attack."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click
import numpy as np

from nattack_core import demo as assets
from nattack_core.api import attack
from nattack_core.cli import options


@click.command()
@options.model
@click.argument("images")
@options.images
@click.option("--eps", type=options.NUMBER, help="The radius; 8/255 by default under linf.")
@options.strategy
@options.search
@click.option("--out", "run_dir", metavar="DIR", help="Save the run in this folder.")
@options.as_json
def run(as_json: bool, **arguments: Any) -> None:
    """Attack MODEL, an ONNX file, on IMAGES: a folder, a picture, a .npy or a .npz file."""
    result = attack(**arguments)
    click.echo(json.dumps(result.summary()) if as_json else result)


@click.command()
@click.option(
    "--out",
    "folder",
    type=click.Path(path_type=Path),
    default=".",
    metavar="DIR",
    help="The picture's folder.",
)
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
