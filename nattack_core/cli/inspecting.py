"""These commands look at a model."""

from __future__ import annotations

import dataclasses
import json
from typing import Any

import click

from nattack_core.adapters.models.kinds import TensorModel
from nattack_core.analysis.check import describe
from nattack_core.analysis.throughput import measure
from nattack_core.cli import options
from nattack_core.errors import InputError


@click.command()
@options.model
@click.argument("images", required=False)
@options.images
@options.as_json
def check(as_json: bool, **arguments: Any) -> None:
    """Print what was understood of MODEL, and its clean accuracy on IMAGES."""
    facts = describe(**arguments)
    if as_json:
        click.echo(json.dumps(facts))
    else:
        accuracy = facts["clean_accuracy"]
        facts["clean_accuracy"] = "needs labelled images" if accuracy is None else f"{accuracy:.1%}"
        facts["classes"] = facts["classes"] or "not listed"
        facts["randomised"] = "yes" if facts["randomised"] else "no"
        for name in (name for name in facts if name != "problem"):
            click.echo(f"{name.replace('_', ' '):<16}{facts[name]}")
    if "problem" in facts:
        raise InputError(facts["problem"])


@click.command()
@options.model
@click.option("--batch-size", "sizes", type=options.COUNTS, help="Sizes to time, such as 1,16,256.")
@options.strategy
@click.option(
    "--side", type=click.IntRange(1, 1600), default=224, help="For a free height and width."
)
@click.option("--seconds", type=click.FloatRange(0.01, 600), default=1.5, help="For each timing.")
@options.as_json
def bench(model: TensorModel, sizes: list[int] | None, as_json: bool, **arguments: Any) -> None:
    """Print queries per second for MODEL's bare session and inside an attack, by batch size."""
    if sizes and not all(1 <= size <= 2**16 for size in sizes):
        raise InputError(f"the batch sizes are {sizes}; give whole numbers from 1 to 65,536")
    if sizes:
        rates = [measure(model, size, **arguments) for size in sizes]
    else:
        usual = measure(model, **arguments)
        smaller = sorted(
            {1, *(max(1, usual.batch_size // part) for part in (4, 16))} - {usual.batch_size}
        )
        rates = [*(measure(model, size, **arguments) for size in smaller), usual]
    if as_json:
        click.echo(
            json.dumps({"rates": [{**dataclasses.asdict(r), "share": r.share} for r in rates]})
        )
        return
    click.echo(f"Queries per second on {rates[0].device}")
    click.echo(f"{'batch size':>10}{'bare session':>15}{'in an attack':>15}{'share':>8}")
    for row in rates:
        click.echo(f"{row.batch_size:>10}{row.bare:>15,.0f}{row.attack:>15,.0f}{row.share:>8.2f}")
