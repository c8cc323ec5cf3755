"""Reproduce the paper's tables and figures. Repeat the command to resume it.

python -m benchmarks.paper [PART ...] [--size short] [--only sap,therm]
"""

import argparse
from pathlib import Path

import torch

from benchmarks import defences
from benchmarks.data import DATA
from benchmarks.paper import experiments, learned
from benchmarks.paper.lab import SIZES, Row
from benchmarks.paper.published import TABLE_1

ON_DEFENCES = ("proof", "table1", "ablation", "table2", "figure1", "figure2")
COLUMNS = ("default_run", "published_settings")  # of table1, to be measured alone
ON_RESNET = ("distributions", "regressor")


def main(arguments=None):
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument(
        "parts", nargs="*", help=f"any of: {' '.join(ON_DEFENCES + ON_RESNET + COLUMNS)}"
    )
    parser.add_argument(
        "--size", choices=SIZES, default="default", help="'paper' is the paper's budget"
    )
    parser.add_argument("--only", default=",".join(TABLE_1), help="defences, by file name")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--out", type=Path, default=Path("build/paper"))
    options = parser.parse_args(arguments)
    names = options.only.split(",")
    if unknown := {*options.parts, *names} - {*ON_DEFENCES, *ON_RESNET, *COLUMNS, *defences.NAMES}:
        parser.error(f"{min(unknown)} is neither a part nor a defence")
    if not DATA.is_dir():
        parser.error("this needs the reference data; see NATTACK_DATA in docs/benchmarks.md")
    torch.set_num_threads(options.threads)
    size, out = SIZES[options.size], options.out / options.size
    rows = [Row(name, size, out) for name in names]
    for part in options.parts or ON_DEFENCES + ON_RESNET:
        lines = (
            getattr(learned, part)(size, out)
            if part in ON_RESNET
            else getattr(experiments, part)(rows)
        )
        print(f"\n## {part}\n")
        for number, cells in enumerate(lines):
            rule = "\n|" + " --- |" * len(cells) if number == 0 else ""
            print(f"| {' | '.join(map(str, cells))} |{rule}" if cells[1:] else cells[0], flush=True)


if __name__ == "__main__":
    main()
