"""The `nattack` command only parses arguments and prints."""

from __future__ import annotations

import sys
from collections.abc import Sequence

import click

from nattack_core.adapters.models.served_address import without_secrets
from nattack_core.cli import attacking, inspecting, learning, reviewing
from nattack_core.cli.options import FAILED, INTERRUPTED
from nattack_core.errors import InputError, one_line


@click.group(
    commands=[
        *(attacking.run, attacking.compare, attacking.demo),
        *(inspecting.check, inspecting.bench),
        *(reviewing.report, reviewing.verify, reviewing.diff, reviewing.transfer),
        *(learning.learn_distribution, learning.sample, learning.learn_init),
    ],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="nattack-core")
def nattack() -> None:
    """Find adversarial examples for an image classifier: an ONNX file, a folder or a server."""


def main(arguments: Sequence[str] | None = None, interrupted: Sequence[int] = ()) -> None:
    """`interrupted` gains an entry on Ctrl-C, which a library may turn into an error of its own."""
    try:
        status = nattack.main(arguments, "nattack", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        click.echo(error.format_message())
        status = 0
    except click.UsageError as error:
        command = error.ctx.command_path if error.ctx else "nattack"
        status = _fail(f"{error.format_message().rstrip('.')} (see {command} --help)")
    except (InputError, OSError) as error:
        status = INTERRUPTED if interrupted else _fail(str(error))
    except click.Abort:
        status = INTERRUPTED
    except SystemExit:  # Click exits with 1 when the output is closed, and 1 means a failed check
        status = FAILED
    except Exception as error:
        status = INTERRUPTED if interrupted else _fail(f"{type(error).__name__}: {one_line(error)}")
    sys.exit(INTERRUPTED if interrupted else status or 0)


def _fail(message: str) -> int:
    click.echo(f"error: {without_secrets(' '.join(message.splitlines()))}", err=True)
    return FAILED
