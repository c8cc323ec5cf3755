"""The `nattack` command: argument parsing and printing only."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from nattack_core.cli import attacking, inspecting, learning, reviewing
from nattack_core.cli.options import BAD_INPUT, INTERRUPTED
from nattack_core.errors import InputError


@click.group(
    commands=[
        *(attacking.run, attacking.compare, attacking.demo),
        *(inspecting.check, inspecting.bench),
        *(reviewing.report, reviewing.verify, reviewing.transfer),
        *(learning.learn_distribution, learning.sample, learning.learn_init),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="nattack-core")
def nattack() -> None:
    """Find adversarial examples for an ONNX image classifier, from its scores alone."""


def main(arguments: Sequence[str] | None = None) -> None:
    try:
        status = nattack.main(arguments, "nattack", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        status = 0
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "nattack"
        status = _fail(f"{error.format_message().rstrip('.')} (see {command} --help)")
    except (InputError, OSError) as error:
        status = _fail(str(error))
    except click.Abort:
        status = INTERRUPTED
    sys.exit(status or 0)


def _fail(message: str) -> int:
    click.echo(f"error: {message}", err=True)
    return BAD_INPUT
