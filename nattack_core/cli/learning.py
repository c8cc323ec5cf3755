"""These commands learn distributions and starting points."""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

import click
import numpy as np

from nattack_core import training
from nattack_core.cli import options
from nattack_core.learning import learn as learning
from nattack_core.learning.distribution import Distribution


@click.command()
@options.model
@click.argument("image", metavar="IMAGES")
@options.images
@options.eps
@click.option("--share", type=options.NUMBER, default=0.95, help="Of draws; 0.95 by default.")
@options.search
@options.new_file("distribution.npz")
@options.as_json
def learn_distribution(labels: str | None, path: Path, as_json: bool, **arguments: Any) -> None:
    """Learn a distribution of adversarial examples for each of IMAGES, and save them all."""
    learned = learning.learn_distribution(label=labels, **arguments)
    learned.save(path)
    click.echo(json.dumps(learned.summary()) if as_json else f"{learned}\nThey are in {path}")


@click.command()
@click.argument("file")
@click.option("-n", "--count", type=int, default=100, show_default=True, help="Draws per image.")
@click.option("--seed", type=int, help="The same seed gives the same draws.")
@options.new_file("samples.npy")
def sample(file: str, count: int, seed: int | None, path: Path) -> None:
    """Draw examples from the distributions in FILE, without a model."""
    draws = Distribution.load(file).sample(count, seed)
    with path.open("xb") as out:
        np.save(out, draws)
    click.echo(f"{path} holds {draws.dtype} of shape {draws.shape}")


@click.command()
@click.argument("run_dir")
@click.option("--epochs", type=int, default=10, show_default=True, help="Passes over the examples.")
@click.option("--seed", type=int, default=0, help="The same seed gives the same regressor.")
@options.new_file("init.onnx")
def learn_init(path: Path, **arguments: Any) -> None:
    """Train NAttack-R's regressor on the examples of RUN_DIR, for run --init."""
    count = training.learn_init(path=path, **arguments)
    click.echo(f"Learned from {count:,} examples; attack with --init {path}")
