"""Several commands share these options."""

from __future__ import annotations

import functools
import json
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any, override

import click

from nattack_core import errors
from nattack_core.adapters.models.kinds import TensorModel
from nattack_core.adapters.models.onnx_model import OnnxModel
from nattack_core.adapters.models.served_address import is_url
from nattack_core.adapters.models.served_model import ServedModel

type Command = Callable[..., Any]
CHECK_FAILED, FAILED, INTERRUPTED = 1, 2, 130  # exit statuses


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """This type reads a value with a function, and shows an example when that fails."""

    def __init__(self, name: str, parse: Callable[[str], Any], example: str) -> None:
        self.name, self._parse, self._example = name, parse, example

    @override
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value) if isinstance(value, str) else value
        except (ValueError, ZeroDivisionError):
            self.fail(f"cannot read {value!r}; write it like {self._example}", param, ctx)


def _fraction(text: str) -> float:
    top, slash, bottom = text.partition("/")
    return float(top) / (float(bottom) if slash else 1)


def _each(parse: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    return lambda text: [parse(part) for part in text.strip("[]() ").split(",")]


def _size(text: str) -> int | tuple[int, ...]:
    sides = tuple(int(side) for side in re.split("[xX×,]", text))
    return sides[0] if len(sides) == 1 else sides


def _constant(text: str) -> tuple[str, Any]:
    name, value = text.split("=", 1)
    return name, json.loads(
        f"[{value.lower()}]" if "," in value and "[" not in value else value.lower()
    )


NUMBER = Parsed("number", _fraction, "8/255 or 0.03")
NUMBERS = Parsed("numbers", _each(_fraction), "0.49,0.48,0.45")
RADII = Parsed("numbers", _each(_fraction), "8/255, 0.03 or 2/255,4/255")
COUNTS = Parsed("numbers", _each(int), "1,16,256")
SIZE = Parsed("size", _size, "224 or 224x224")
CONSTANT = Parsed("name=value", _constant, "temperature=1.0")


def stacked(*decorators: Callable[[Command], Command]) -> Callable[[Command], Command]:
    return lambda command: functools.reduce(lambda c, wrap: wrap(c), reversed(decorators), command)


def new_file(default: str) -> Callable[[Command], Command]:
    return click.option(
        "--out", "path", type=Path, default=default, metavar="FILE",
        callback=lambda _, __, path: errors.new_file(path), help=f"A new file; {default} by default.",
    )  # fmt: skip


def picture_path(folder: Path, name: str, images: str) -> Path:
    if (path := folder / name).exists() and Path(images).exists() and path.samefile(images):
        raise errors.InputError(f"the picture would overwrite {images}; give another --out")
    folder.mkdir(parents=True, exist_ok=True)
    return path


def _headers(context: click.Context, option: click.Parameter, pairs: list[str]) -> dict[str, str]:
    """No message quotes what follows the "=", since a user may have put the secret itself there."""
    headers = {}
    for name, _, variable in (pair.partition("=") for pair in pairs):
        if not (re.fullmatch(r"[\w-]+", name) and re.fullmatch(r"\w+", variable)):
            raise errors.InputError(
                "--header-from takes a header's name and the name of an environment variable, "
                "such as Authorization=MY_VARIABLE, and never the value itself"
            )
        if not os.environ.get(variable):
            raise errors.InputError(
                f"the environment variable that --header-from names for {name} is not set, or is "
                "empty; export it, and give its name without a $"
            )
        headers[name] = os.environ[variable]
    return headers


def refuse_unused(flags: dict[str, Any], serves: str) -> None:
    for flag, value in flags.items():
        if value not in (None, {}):
            raise errors.InputError(f"{flag} serves only {serves}; leave it out")


def refuse_access(headers: dict[str, str], rate: float | None) -> None:
    refuse_unused({"--header-from": headers, "--rate": rate}, "a model that is given by its URL")


def _builds_model(command: Command) -> Command:
    @functools.wraps(command)
    def with_model(model: str, constant: list[tuple[str, Any]], **options: Any) -> Any:
        def take(*names: str) -> dict[str, Any]:
            return {name: options.pop(name) for name in names}

        shared = take("mean", "std", "scale", "channels", "input", "output")
        of_server, of_file = take("headers", "rate"), take("scores", "threads")
        built: TensorModel
        if is_url(model):
            flags = {"--constant": dict(constant), "--threads": of_file["threads"]}
            refuse_unused(flags, "an ONNX file")
            built = ServedModel(model, **shared, **of_server)
        else:
            refuse_access(**of_server)
            built = OnnxModel(model, constants=dict(constant), **shared, **of_file)
        return command(model=built, **options)

    return with_model


device = click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
picture_folder = click.option(
    "--out",
    "folder",
    type=click.Path(path_type=Path),
    default=".",
    metavar="DIR",
    help="The picture's folder.",
)
eps = click.option("--eps", type=NUMBER, help="The radius; 8/255 by default under linf.")
strategy = click.option("--strategy", default="auto", show_default=True, help="The search to run.")

trust = click.option(
    "--trust-preprocessing", is_flag=True, help="Do not look for a more accurate preprocessing."
)

preprocessing = stacked(
    click.option("--mean", type=NUMBERS, help="The model is fed (pixels * scale - mean) / std."),
    click.option("--std", type=NUMBERS, help="As --mean: one number, or one per channel."),
    click.option("--scale", type=NUMBER, help="255 if the model takes 0 to 255."),
    click.option("--channels", help="The model's channel order: rgb, by default, or bgr."),
)

access = stacked(
    click.option(
        "--header-from", "headers", metavar="HEADER=VARIABLE", multiple=True, callback=_headers,
        help="Send a server this header, with the value of an environment variable.",
    ),
    click.option("--rate", type=NUMBER, help="The most requests per second to a server."),
)  # fmt: skip

model = stacked(
    click.argument("model"),
    preprocessing,
    click.option("--scores", default="logits", help="'outputs' never reads before a Softmax."),
    click.option("--input", help="The input that takes the image, if there are several."),
    click.option("--output", help="The output that holds the scores, if there are several."),
    click.option("--constant", type=CONSTANT, multiple=True, help="A value for another input."),
    click.option("--threads", type=int, help="CPU threads; by default, the cores available."),
    access,
    device,
    _builds_model,
)


@click.command(add_help_option=False)
@model
def _surrogate(model: OnnxModel, device: str) -> OnnxModel:
    return model


def _surrogates(_: click.Context, __: click.Parameter, values: list[str]) -> list[Any]:
    """Each value is a path, which the flags that describe a model may follow."""
    opened: list[Any] = []
    for value in values:
        if Path(value).exists() or " --" not in value:
            opened.append(value)
            continue
        try:
            with _surrogate.make_context("--surrogate", shlex.split(value)) as context:
                opened.append(_surrogate.invoke(context))
        except (click.UsageError, ValueError) as error:
            raise click.BadParameter(f"{value}: {error}") from error
    return opened


surrogates = click.option(
    "--surrogate", "surrogates", metavar="FILE", multiple=True, callback=_surrogates,
    help="An ONNX file with the same classes, whose gradients guide the queries. May be repeated, "
    "and may have its own flags, as in 'other.onnx --mean 0.5 --std 0.5'.",
)  # fmt: skip

images = stacked(
    click.option("--labels", metavar="FILE", help="True classes: .csv, .npy or .npz."),
    click.option("--class-names", metavar="FILE", help="One name per line, in the model's order."),
    click.option("--resize", type=SIZE, help="The shorter side, or HEIGHTxWIDTH."),
    click.option("--crop", type=SIZE, help="A centre crop, after resizing."),
    click.option("--reject-class", type=int, help="The output by which a detector refuses."),
    click.option(
        "--returns",
        default="auto",
        type=click.Choice(["auto", "scores", "classes", "tags"], case_sensitive=False),
        help="What a row of the model's output is.",
    ),
    click.option(
        "--threshold", type=NUMBER, default=0.5, help="Where a tag or a lone score is on."
    ),
    trust,
)

search = stacked(
    click.option("--norm", default="linf", type=click.Choice(["linf", "l2"], case_sensitive=False)),
    click.option("--targets", metavar="FILE|CLASS", help="Aim each image at a class."),
    click.option("--max-queries", type=int, help="The budget of each image; 10000 by default."),
    click.option("--seed", type=int, default=0, help="The same seed gives the same result."),
    click.option("--batch-size", type=int, help="The most rows per call of the model."),
    click.option("--progress/--no-progress", default=None, help="By default, on a terminal."),
)
